"""The wheel and the sdist that scripts/wheel has left in dist/, used outside the checkout."""

import email
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import tomllib
from packaging.requirements import Requirement
from safetensors.numpy import save_file

# What the manylinux tags let a wheel take from the system.
SYSTEM = re.compile(r"ld-linux|lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\+\+|z)\.so")


@pytest.fixture(scope="module")
def wheel(root):
    (built,) = root.glob("dist/tdreduce-*.whl")
    return built


@pytest.fixture(scope="module")
def site(run, wheel, tmp_path_factory):
    """The site-packages of a new environment with the wheel. It borrows our dependencies."""
    venv = tmp_path_factory.mktemp("with space") / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(np.__path__[0].removesuffix("numpy"))
    return site


@pytest.fixture(scope="module")
def programs(site):
    return site.parents[2] / "bin"


@pytest.fixture(scope="module")
def binaries(site):
    """The extension and the two commands."""
    (extension,) = site.glob("tdreduce/_native.*.so")
    return [extension, site / "tdreduce/_bin/tdreduce", site / "tdreduce/_bin/tdreduce-server"]


def test_python_computes_in_process_and_on_the_wheels_server(run, site, programs, start_server):
    program = """
import sys, numpy as np, tdreduce
x = np.float32([[1, 10], [2, 20], [6, 60]])
print(tdreduce.__file__)
print(tdreduce.var(x, dim=0).tolist(), tdreduce.Client(sys.argv[1]).var(x, dim=0).tolist())
"""
    server = start_server(binary=programs / "tdreduce-server")
    printed = run(programs / "python", "-I", "-c", program, server.address)
    assert printed == f"{site}/tdreduce/__init__.py\n[7.0, 700.0] [7.0, 700.0]\n"


def test_the_cli_needs_no_server(run, programs, tmp_path):
    save_file({"w": np.float32([1, 2, 6])}, tmp_path / "a b.safetensors")
    command = (programs / "tdreduce", "describe", "a b.safetensors", "--json")
    (described,) = json.loads(run(*command, cwd=tmp_path, env={}))
    assert (described["mean"], described["std"]) == pytest.approx((3, 7**0.5))


def test_a_closed_pipe_ends_the_cli_quietly(programs):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([programs / "tdreduce", "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_it_needs_no_system_package(run, site, binaries):
    for binary in binaries:
        for name, path in re.findall(r"(\S+) => (.*?)(?: \(0x|$)", run("ldd", binary), re.M):
            assert path.startswith(str(site)) or SYSTEM.match(name), (binary.name, name, path)


def test_the_extension_loads_no_grpc_and_no_runtime_of_its_own(run, binaries):
    assert not re.search(r"libgrpc|libprotobuf|/_bin/", run("ldd", binaries[0]))


def test_the_engine_is_linked_once(site, binaries):
    planners_words = b"two reductions are named"
    assert planners_words in (site / "tdreduce/libtdreduce_engine.so").read_bytes()
    for binary in binaries:
        assert planners_words not in binary.read_bytes(), binary.name


def test_it_has_types_and_a_description_and_agrees_with_the_thin_wheel(root, site, wheel):
    assert {"py.typed", "_native.pyi"} <= {path.name for path in (site / "tdreduce").iterdir()}
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        metadata = email.message_from_bytes(archive.read(name))
    assert metadata.get_payload().startswith("# tdreduce")

    thin = tomllib.loads((root / "client/python/pyproject.toml").read_text())["project"]
    assert metadata["Version"] == thin["version"]
    assert metadata["Requires-Python"] == thin["requires-python"]
    required = set(map(Requirement, metadata.get_all("Requires-Dist")))
    assert required >= set(map(Requirement, thin["dependencies"]))
    for extra, needs in thin["optional-dependencies"].items():
        assert required >= {Requirement(f'{need}; extra == "{extra}"') for need in needs}


def test_a_build_without_the_packages_names_the_command(run, root, tmp_path):
    shutil.unpack_archive(next(root.glob("dist/tdreduce-*.tar.gz")), tmp_path)
    (source,) = tmp_path.iterdir()
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("hwy", "spdlog")]
    errors = run("cmake", "-B", "build", "-DTDREDUCE_PYTHON=ON", *absent, cwd=source, fails=True)
    assert "Not found: hwy, spdlog" in " ".join(errors.split())
    (packages,) = re.findall(r"sudo apt-get install (.*)", errors)
    assert {"g++", "libhwy-dev", "libspdlog-dev", "python3-dev"} <= set(packages.split())
    assert "libgtest-dev" not in packages
