"""Tensors on a GPU, with the host harness for the GPU and a stand-in for CuPy."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def environment(root):
    build = root / os.environ.get("TDREDUCE_BUILD_DIR", "build")
    folders = [root / "tests/cuda_host/python", root / "tests/gpu", os.environ.get("PYTHONPATH")]
    return os.environ | {
        "TDREDUCE_NATIVE_ON_HOST": str(build / "tests/python_on_host/_native.abi3.so"),
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, folders))),
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def test_they_are_reduced_where_they_lie(environment):
    command = [sys.executable, "-m", "harness_check"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert re.search(r"Ran \d\d tests .*\n\nOK\n$", done.stderr), done.stderr
    assert done.returncode == 0


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="it would use a real GPU")
def test_without_cuda_they_are_copied_and_the_metrics_say_why(python, environment):
    code = """
        import cupy
        client = tdreduce.Client.local()
        x = cupy.asarray(np.float32([[1, 2], [3, 5]]))
        for result in client.sum(x, dim=0), client.stream([x], ["sum"], 0)["sum"]:
            print(type(result).__module__, *result.get())
        print(client.last_metrics.device, client.last_metrics.fallback_reason)
        print(client.last_metrics.fallback_detail)
    """
    words = python(code, env=environment)
    assert words[:8] == ["cupy", "4.0", "7.0"] * 2 + ["cpu", "device_unavailable"]
    assert re.search("without CUDA|no NVIDIA driver", " ".join(words))
