import pytest


@pytest.fixture(scope="session")
def client(remote_client):
    """These tests are about the wire, so they do not run again with a local client."""
    return remote_client
