"""The client installs outside the checkout, in a clean environment without torch."""

import shutil
import sys

import pytest

# The lower bounds of pyproject.toml, at the first patch releases with wheels for Python 3.11.
OLDEST = ["grpcio==1.49.1", "ml_dtypes==0.2.0", "numpy==1.23.3", "protobuf==3.20.3", "tqdm==4.60.0"]

PROGRAM = """
import asyncio, importlib.resources, importlib.util, sys
import numpy as np
import tdreduce

assert importlib.util.find_spec("torch") is None
assert importlib.resources.files(tdreduce).joinpath("py.typed").is_file()

try:
    tdreduce.var([1, 2])
except ImportError as error:
    assert isinstance(error, tdreduce.EngineMissingError) and "pip install" in str(error)
else:
    raise AssertionError("the thin wheel has an engine")

async def main():
    async with tdreduce.AsyncClient(sys.argv[1]) as client:
        return (await client.stream(iter([[1], [2]]), ["sum"]))["sum"]

large = np.ones((2**11, 2**10)).T
assert tdreduce.Client(sys.argv[1]).sum(large, dim=1).sum() == large.size
data = {"x": np.array([[1, 2], [3, 6]], "bfloat16")}
print(tdreduce.Client(sys.argv[1]).var(data, dim=0)["x"].tolist(), asyncio.run(main()))
"""


@pytest.fixture
def sources(root, tmp_path):
    """What the package is built from, with nothing left over from an earlier build."""
    copy = tmp_path / "sources"
    leftovers = shutil.ignore_patterns("*.binpb", "_ops.json", "*.so", "__pycache__", "dist")
    for folder in ("proto", "engine/include", "client/python"):
        shutil.copytree(root / folder, copy / folder, symlinks=True, ignore=leftovers)
    return copy


def install_and_reduce(run, requirements, server, folder):
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", *requirements, cwd=folder)
    return run(python, "-I", "-c", PROGRAM, server.address, cwd=folder)


def test_the_licence_is_the_projects(root):
    assert (root / "client/python/LICENSE").read_bytes() == (root / "LICENSE").read_bytes()


def test_a_wheel_from_the_sdist_with_the_oldest_dependencies(run, sources, server, tmp_path):
    build = (sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist")
    run(*build, sources / "client/python")
    shutil.rmtree(sources)
    (sdist,), (wheel,) = (tmp_path.glob(f"dist/*.{suffix}") for suffix in ("tar.gz", "whl"))

    uv = (sys.executable, "-m", "uv", "--offline", "--no-cache", "pip", "install", "--no-deps")
    run(*uv, "--no-build-isolation", "--python", sys.executable, "--target", tmp_path / "uv", sdist)
    (licence,) = tmp_path.glob("uv/tdreduce-*.dist-info/licenses/LICENSE")
    assert "Apache License" in licence.read_text()

    pins = OLDEST if sys.version_info < (3, 12) else []
    assert install_and_reduce(run, [wheel, *pins], server, tmp_path) == "[2.0, 8.0] 3\n"


def test_a_git_url_with_the_newest_dependencies(run, sources, server, tmp_path):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=sources"]):
        run(*git, *step, cwd=sources)
    url = f"git+{sources.as_uri()}#subdirectory=client/python"
    assert install_and_reduce(run, [url], server, tmp_path) == "[2.0, 8.0] 3\n"
