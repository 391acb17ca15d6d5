"""The .deb and the tarball, unpacked outside the checkout."""

import json
import re

import pytest


@pytest.fixture(scope="module")
def packages(run, build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", folder)
    return {suffix: next(folder.glob(f"*.{suffix}")) for suffix in ["deb", "tar.gz"]}


@pytest.fixture(scope="module", params=["deb", "tar.gz"])
def prefix(run, request, packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    if request.param == "deb":
        run("dpkg-deb", "--extract", packages["deb"], folder)
    else:
        run("tar", "-xf", packages["tar.gz"], "-C", folder)
    (top,) = folder.iterdir()
    return top


def test_the_server_and_the_cli_do_the_main_job(run, prefix, start_server, tmp_path):
    address = start_server(binary=prefix / "bin" / "tdreduce-server").address
    command = [prefix / "bin" / "tdreduce", "var,mean", "--dim=0", "--json", "--server", address]
    printed = run(*command, input='{"x": [[1, 2], [3, 8]]}', cwd=tmp_path)
    assert json.loads(printed) == {"var": {"x": [2, 18]}, "mean": {"x": [2, 5]}}


def test_the_protos_compile(run, prefix, tmp_path):
    run("protoc", f"-I{prefix}/include", f"--python_out={tmp_path}", "tdreduce/v1/service.proto")
    assert (tmp_path / "tdreduce" / "v1" / "service_pb2.py").exists()


def test_nothing_points_into_the_checkout_or_exposes_grpc(run, prefix, root, build_dir):
    for program in (prefix / "bin").iterdir():
        assert not re.search("RUNPATH|RPATH", run("readelf", "--dynamic", program))
    for script in prefix.rglob("*.cmake"):
        assert str(root) not in script.read_text()
        assert str(build_dir) not in script.read_text()
    for header in prefix.rglob("*.h"):
        assert not re.search(r"#include .(grpc|google|engine|proto)", header.read_text())


def test_the_deb_depends_on_runtime_libraries_only(run, packages):
    depends = run("dpkg-deb", "--field", packages["deb"], "Depends")
    for library in ["libabsl", "libgrpc++", "libprotobuf", "libhwy", "libzip"]:
        assert library in depends
    assert "-dev" not in depends


def test_the_manuals_project_builds_on_the_installed_sdk(run, prefix, root, server, tmp_path):
    manual = (root / "docs" / "cpp.md").read_text()

    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL)

    # The first program as it is, and once more with the lines that do without a server.
    remote, local = blocks("cmake")
    program, local_client = blocks("cpp")[:2]
    local = "add_executable(local local.cc)\n" + local.replace("example", "local")
    (tmp_path / "CMakeLists.txt").write_text(remote + local)
    (tmp_path / "main.cc").write_text(program)
    (tmp_path / "local.cc").write_text(re.sub(r".*Client::Create.*\n", local_client, program))
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build" / "example", server.address) == blocks("text")[0]
    assert run(tmp_path / "build" / "local") == blocks("text")[0]
