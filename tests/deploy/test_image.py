"""The image that scripts/image-check built, run by buildah on the host's loopback."""

import json
import os
import re
import signal
import statistics
from pathlib import Path

import pytest

IMAGE = "localhost/tdreduce"
ON_LOOPBACK = ["--listen=127.0.0.1:0", "--metrics_listen=127.0.0.1:0"]


@pytest.fixture(scope="module")
def config(run):
    return json.loads(run("buildah", "inspect", "--type=image", IMAGE))["OCIv1"]["config"]


@pytest.fixture(scope="module")
def inside(run):
    """The start of a command that runs in a container of the image, as the image's user."""
    container = run("buildah", "from", "--pull-never", IMAGE).strip()
    yield ["buildah", "run", container, "--"]
    run("buildah", "rm", container)


def last_descendant(pid):
    children = "".join(each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children"))
    return last_descendant(int(children.split()[0])) if children else pid


@pytest.fixture
def serving(daemon, inside, config):
    """The entrypoint's announcement, with its `pid`. SIGTERM must end it cleanly."""
    started = daemon(*inside, *config["Entrypoint"], *ON_LOOPBACK)
    announced = started.announcement()
    pid = last_descendant(started.process.pid)
    yield announced | {"pid": pid}
    os.kill(pid, signal.SIGTERM)
    assert started.process.wait(60) == 0


def test_it_answers_right_as_a_user_who_is_not_root(serving, inside, run, root):
    process = Path(f"/proc/{serving['pid']}")
    assert (process / "exe").readlink().name == "tdreduce-server"
    assert "Uid:\t65532\t65532\t65532\t65532\n" in (process / "status").read_text()

    sample = (root / "client/examples/sample.json").read_text()
    call = ["tdreduce", "var", "--dim=0", "--json", f"--server={serving['address']}"]
    answer, data = json.loads(run(*inside, *call, input=sample)), json.loads(sample)
    assert answer["timestamp"] == pytest.approx(statistics.variance(data["timestamp"]), rel=1e-14)
    columns = zip(*data["observation"]["position"], strict=True)
    expected = [statistics.variance(column) for column in columns]
    assert answer["observation"]["position"] == pytest.approx(expected, rel=1e-14)


def test_the_cuda_engine_is_there_and_lacks_only_a_driver(serving):
    """buildah passes no driver in, even on a GPU host."""
    assert serving["no_gpu"] == "no NVIDIA driver is installed"


def test_metrics_are_served(serving, fetch):
    assert "tdreduce_gpu_present 0" in fetch(f"http://127.0.0.1:{serving['metrics_port']}/metrics")


def test_it_takes_only_glibc_from_the_base_image(serving):
    mapped = Path(f"/proc/{serving['pid']}/maps").read_text().split()
    libraries = {path for path in mapped if ".so" in path and "/opt/tdreduce/" not in path}
    stems = {Path(path).name.split(".")[0].split("-")[0] for path in libraries}
    assert {"libc"} <= stems <= {"ld", "libc", "libdl", "libm", "libpthread", "libresolv", "librt"}


def test_every_bundled_package_has_its_licence(inside, run):
    records = run(*inside, "ls", "/opt/tdreduce/conda-meta").split()
    assert any(record.startswith("libgrpc-") for record in records)
    licensed = run(*inside, "ls", "/opt/tdreduce/licenses").split()
    packages = {re.sub(r"^lib(gcc|stdcxx)-.*", "gcc-libs", Path(each).stem) for each in records}
    assert packages | {"tdreduce"} == set(licensed)
