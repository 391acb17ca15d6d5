"""Ways to run the programs that scripts/deploy-check installs."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request

import pytest

PATIENCE_SECONDS = 120


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings(tmp_path_factory):
    """Keeps every program away from the developer's own clusters, engines and proxies."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("HELM_", "KUBE", "ETCD_", "COMPOSE_")) or "proxy" in name.lower():
                patch.delenv(name)
        folder = tmp_path_factory.mktemp("settings")
        patch.setenv("KUBECONFIG", str(folder / "kubeconfig"))
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        (folder / "config.json").write_text("{}")
        patch.setenv("DOCKER_CONFIG", str(folder))
        patch.setenv("DOCKER_HOST", f"unix://{folder}/absent")
        yield


@pytest.fixture(scope="session")
def free_port():
    """`free_port()` is for programs that cannot be given port 0. No two calls give the same."""
    given = set()

    def pick():
        while True:
            with socket.create_server(("127.0.0.1", 0)) as held:
                port = held.getsockname()[1]
            if port not in given:
                given.add(port)
                return port

    return pick


@pytest.fixture(scope="session")
def fetch():
    """`fetch(url)` gives the page's text."""

    def fetch(url):
        with urllib.request.urlopen(url, timeout=PATIENCE_SECONDS) as page:
            return page.read().decode()

    return fetch


class Daemon:
    def __init__(self, command, log):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    def wait_until(self, condition):
        """Gives the condition's first true value. A connection that fails counts as false."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if value := condition():
                    return value
            time.sleep(0.2)
        pytest.fail(f"{self.process.args}\n{self.log.read_text()[-4000:]}", pytrace=False)

    def announcement(self):
        """Waits for a tdreduce-server, and gives the log line with its ports and settings."""
        self.wait_until(lambda: "listening on " in self.log.read_text())
        return next(
            json.loads(line) for line in self.log.read_text().splitlines() if '"serving"' in line
        )


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """`daemon(*command)` starts a Daemon that is killed after the module's tests."""
    with contextlib.ExitStack() as running:

        def start(*command):
            started = Daemon(command, tmp_path_factory.mktemp("daemon") / "log")
            running.callback(started.process.wait)
            running.callback(started.process.kill)
            return started

        yield start


@pytest.fixture(scope="session")
def compose(run, root):
    """`compose(*overlays)` gives the project as Compose reads it."""

    def read(*overlays):
        files = [f"--file={root}/deploy/{name}" for name in ["compose.yaml", *overlays]]
        return json.loads(run("docker-compose", *files, "config", "--format=json"))

    return read
