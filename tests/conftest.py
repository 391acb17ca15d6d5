"""Fixtures shared by every Python test: the built programs, keys, and real servers on loopback."""

import contextlib
import json
import os
import re
import select
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PATIENCE_SECONDS = 60


class Server:
    """A tdreduce-server process on a free loopback port. `flags` override the defaults."""

    def __init__(self, binary, log, flags):
        self.log = log
        self._killed = False
        defaults = [
            "--listen=127.0.0.1:0",
            "--metrics_listen=",
            "--device=cpu",
            "--shutdown_delay=0s",
        ]
        with log.open("w") as stderr:
            self.process = subprocess.Popen(
                [binary, *defaults, *flags], stdout=subprocess.PIPE, stderr=stderr, text=True
            )
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        line = self.process.stdout.readline() if ready else ""
        if not line.startswith("listening on "):
            self._end()
            pytest.fail(f"the server did not start:\n{log.read_text()}", pytrace=False)
        self.address = line.split()[-1]

    def peak_resident_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) / 1024

    def kill(self):
        """Ends the server without warning, as a fault would."""
        assert self.process.poll() is None, self.log.read_text()[-4000:]
        self._killed = True
        self._end()

    def stop(self):
        """Ends the server, and fails the test if it had crashed or does not end cleanly."""
        if self._killed:
            return
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_SECONDS)
        assert self._end() == 0, self.log.read_text()[-4000:]

    def _end(self):
        self.process.kill()
        self.process.stdout.close()
        return self.process.wait()


@pytest.fixture(scope="session")
def root():
    """The checkout."""
    return ROOT


@pytest.fixture(scope="session")
def build_dir():
    """The CMake build directory: $TDREDUCE_BUILD_DIR, or build/ in the checkout."""
    return Path(os.environ.get("TDREDUCE_BUILD_DIR", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def run():
    """`run(*command)` gives its output. With `fails=True` it must fail, and gives its errors."""

    def run(*command, fails=False, **options):
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert (done.returncode != 0) == fails, f"{command}\n{done.stdout}{done.stderr}"
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture(scope="session")
def keys(run, tmp_path_factory):
    """A folder with a file `token` and unrelated self-signed pairs, NAME.crt and NAME.key.

    The pair `named` is for the host tdreduce.test, and the others are for 127.0.0.1.
    """
    folder = tmp_path_factory.mktemp("keys")
    for name in ["server", "renewed", "client", "stranger", "named"]:
        host = "DNS:tdreduce.test" if name == "named" else "IP:127.0.0.1"
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            f" -subj /CN={name} -addext subjectAltName={host} -keyout {name}.key -out {name}.crt"
        )
        run(*command.split(), cwd=folder)
    (folder / "token").write_text("open-sesame\n")
    return folder


@pytest.fixture(scope="session")
def server_binary(build_dir):
    binary = build_dir / "bin" / "tdreduce-server"
    if not binary.exists():
        pytest.fail(f"{binary} is missing; run scripts/test, which builds it", pytrace=False)
    return binary


@pytest.fixture(scope="session")
def server(server_binary, tmp_path_factory):
    """One server with default flags for the whole run. Its `address` is HOST:PORT."""
    shared = Server(server_binary, tmp_path_factory.mktemp("server") / "log", [])
    yield shared
    shared.stop()


@pytest.fixture(scope="session")
def small_server(server_binary, tmp_path_factory):
    """One server for the whole run whose messages hold 1 MiB, so that little input must be cut."""
    log = tmp_path_factory.mktemp("server") / "log"
    shared = Server(server_binary, log, ["--max_message_mb=1"])
    yield shared
    shared.stop()


@pytest.fixture(scope="session")
def data_server(server_binary, tmp_path_factory):
    """One server for the whole run with a --data_root. Tests reach that through `data_root`."""
    root = tmp_path_factory.mktemp("outside") / "unlisted-root"
    root.mkdir()
    log = tmp_path_factory.mktemp("server") / "log"
    shared = Server(server_binary, log, [f"--data_root={root}"])
    shared.root = root
    yield shared
    shared.stop()


@pytest.fixture
def data_root(data_server):
    """The empty root of `data_server`. Its parent folder is the test's too."""
    root = data_server.root
    yield root
    for path in {*root.iterdir(), *root.parent.iterdir()} - {root}:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


@pytest.fixture
def start_server(server_binary, tmp_path_factory):
    """`start_server(*flags, binary=...)` starts a Server that ends with the test."""
    with contextlib.ExitStack() as running:

        def start(*flags, binary=server_binary):
            started = Server(binary, tmp_path_factory.mktemp("server") / "log", flags)
            running.callback(started.stop)
            return started

        yield start


@pytest.fixture(scope="session")
def dead_address():
    """HOST:PORT of a loopback port that this process holds and that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session", autouse=True)
def _no_default_server(dead_address):
    """Keeps a client that is given no address away from the developer's own server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TDREDUCE_SERVER", dead_address)
        patch.delenv("TDREDUCE_TOKEN", raising=False)
        yield


@pytest.fixture(scope="session", params=["remote", "local"])
def client(request):
    """A Python client. Each test runs twice: against the shared server, and in process."""
    return request.getfixturevalue(f"{request.param}_client")


@pytest.fixture(scope="session")
def remote_client(server):
    import tdreduce  # Here, since tests of the other clients run without the package.

    with tdreduce.Client(server.address, timeout=PATIENCE_SECONDS) as connected:
        yield connected


@pytest.fixture(scope="session")
def local_client():
    """A client in process. Without the extension the test is skipped, or fails if $CI is set."""
    import tdreduce

    try:
        made = tdreduce.Client.local(timeout=PATIENCE_SECONDS)
    except tdreduce.EngineMissingError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the extension is missing; run scripts/test, which builds it")
    with made:
        yield made


@pytest.fixture(scope="session")
def small_client(small_server):
    """A Python client of the small server."""
    import tdreduce

    with tdreduce.Client(small_server.address, timeout=PATIENCE_SECONDS) as connected:
        yield connected


@pytest.fixture
def run_example(capsys):
    """`run_example(code, address)` runs a block of the manual, after the test's earlier ones.

    It must print the line `text` for each comment `# -> text`. `address` replaces the default one.
    """
    namespace = {"__name__": "__main__"}

    def run(code, address):
        exec(code.replace("127.0.0.1:50051", address), namespace)
        printed = capsys.readouterr().out.splitlines()
        for promised in re.findall(r"# -> (.*)", code):
            assert promised in printed, code

    return run


@pytest.fixture
def read_log():
    """`read_log(server)` parses the log, every line of which must be JSON."""
    return lambda server: [json.loads(line) for line in server.log.read_text().splitlines()]


@pytest.fixture
def scrape(read_log):
    """`scrape(server)` maps each series, labels included, to its value."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(server):
        port = next(line["metrics_port"] for line in read_log(server) if "metrics_port" in line)
        with direct.open(f"http://127.0.0.1:{port}/metrics") as page:
            lines = page.read().decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    return fetch


@pytest.fixture
def wait_until():
    """`wait_until(condition)` polls it, and fails the test if it stays false for a minute."""

    def wait(condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    return wait
