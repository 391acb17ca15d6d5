"""Runs client/examples against the real server. Each takes mean and var of the same dict."""

import json
import os
import shutil
import subprocess
import sys

import pytest

PRINTED = """\
mean obs [2.0, 20.0]
mean reward [2.0]
var obs [1.0, 100.0]
var reward [7.0]
"""


@pytest.fixture
def run_example(root, server):
    def call(*command, **variables):
        environment = os.environ | {"TDREDUCE_SERVER": server.address, **variables}
        return subprocess.check_output(
            command, cwd=root / "client/examples", env=environment, text=True, timeout=120
        )

    return call


def require(program):
    if shutil.which(program):
        return
    if os.environ.get("CI"):
        pytest.fail(f"{program} is not on PATH, and CI must run its example")
    pytest.skip(f"{program} is not on PATH")


def test_grpcurl(run_example):
    require("grpcurl")
    results = json.loads(run_example("./grpcurl.sh"))["results"]
    values = {
        (result["name"], entry["key"]): entry["value"]["tensor"]["float_values"]
        for result in results
        for entry in result["value"]["dict"]["entries"]
    }
    assert values == {
        ("mean", "obs"): [2, 20],
        ("mean", "reward"): [2],
        ("var", "obs"): [1, 100],
        ("var", "reward"): [7],
    }


def test_python_with_only_generated_stubs(run_example, root, tmp_path):
    run_example(
        *(sys.executable, "-m", "grpc_tools.protoc", f"-I{root}/proto"),
        *(f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"),
        *root.glob("proto/tdreduce/v1/*.proto"),
    )
    (tmp_path / "tdreduce/__init__.py").touch()  # Hides the installed client.
    assert run_example(sys.executable, "stubs.py", PYTHONPATH=str(tmp_path)) == PRINTED


def test_ruby(run_example, root, tmp_path):
    require("ruby")
    run_example(
        *("protoc", f"-I{root}/proto", f"--ruby_out={tmp_path}", f"--grpc_out={tmp_path}"),
        f"--plugin=protoc-gen-grpc={shutil.which('grpc_ruby_plugin')}",
        *root.glob("proto/tdreduce/v1/*.proto"),
    )
    assert run_example("ruby", f"-I{tmp_path}", "reduce.rb") == PRINTED
