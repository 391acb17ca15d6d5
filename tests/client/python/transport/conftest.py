import pytest


@pytest.fixture(scope="session")
def client(remote_client):
    """These tests are about the wire."""
    return remote_client
