"""Runs client/examples. All but the Go one take mean and var of the same dict."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tdreduce._transport.remote import schema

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


@pytest.fixture(scope="module")
def follow_comment(root, tmp_path_factory):
    """`follow_comment(example, address)` runs the commands at its top, except for apt-get."""
    checkout = tmp_path_factory.mktemp("checkout")
    for folder in ["client", "proto"]:
        (checkout / folder).symlink_to(root / folder)

    def follow(example, address):
        text = (root / "client/examples" / example).read_text()
        commands = re.findall(r"^//(?:\t|   )(.*)", text, re.MULTILINE)
        return subprocess.check_output(
            ["bash", "-ec", "\n".join(["function apt-get { :; }", *commands])],
            cwd=checkout,
            env=os.environ | {"TDREDUCE_SERVER": address},
            text=True,
            timeout=300,
        )

    return follow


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


def test_the_manuals_grpcurl_request_for_files(run, root, data_server, data_root):
    require("grpcurl")
    (data_root / "rollouts").mkdir()
    for day, rewards in enumerate([[1.0, 2.0], [6.0]]):
        np.savez(data_root / f"rollouts/{day}.npz", reward=rewards, obs=np.ones((len(rewards), 2)))
    manual = (root / "docs/server-files.md").read_text()
    command = re.search(r"^grpcurl .*?/Reduce$", manual, re.MULTILINE | re.DOTALL)[0]
    reply = json.loads(run("bash", "-c", command.replace("127.0.0.1:50051", data_server.address)))
    (entry,) = reply["results"][0]["value"]["dict"]["entries"]
    assert (entry["key"], entry["value"]["tensor"]["float_values"]) == ("reward", [3])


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


def test_java(follow_comment, server):
    require("grpc_java_plugin")
    assert follow_comment("Reduce.java", server.address) == PRINTED


@pytest.fixture(scope="module")
def go_array():
    require("protoc-gen-go-grpc")
    return np.subtract.outer(np.arange(8192), 2 * np.arange(1536)).astype("<f4")


def printed_by_go(text):
    return [float(word) for word in text.strip("[]\n").split()]


def test_go_reduces_more_than_a_message_holds(follow_comment, go_array, small_server, small_client):
    assert go_array.nbytes > small_client.capabilities().limits.max_message_bytes
    means = printed_by_go(follow_comment("compute.go", small_server.address))
    assert means == go_array.mean(axis=0, dtype=np.float64).tolist()


def test_go_serves_any_box_and_takes_results_in_any_order(follow_comment, go_array):
    request, response = schema.message("ComputeRequest"), schema.message("ComputeResponse")
    random = np.random.default_rng(0)
    starts = [(0, 0), (8191, 1535), (0, 0), *random.integers(0, go_array.shape, (9, 2)).tolist()]
    regions = [go_array[row:, column:][:37, :1000] for row, column in starts]
    wanted = [
        {"start": start, "shape": region.shape}
        for start, region in zip(starts, regions, strict=True)
    ]
    results = np.arange(1536, dtype="<f4")
    received = []

    def results_of(*ranges):
        boxes = [{"start": [begin], "shape": [end - begin]} for begin, end in ranges]
        data = b"".join(results[begin:end].tobytes() for begin, end in ranges)
        return response(results={"boxes": boxes, "data": data})

    def compute(requests, _):
        next(requests)
        yield response(wanted={"boxes": wanted[:5]})
        yield response(outline={})
        yield results_of((1000, 1536), (0, 1))
        yield response(wanted={"boxes": wanted[5:]})
        received.extend(itertools.islice(requests, 2))
        yield response(input_read={})
        received.extend(requests)
        yield results_of((1, 1000))
        yield response(summary={})

    handler = grpc.stream_stream_rpc_method_handler(
        compute, request.FromString, response.SerializeToString
    )
    service = grpc.method_handlers_generic_handler(
        "tdreduce.v1.ReductionService", {"Compute": handler}
    )
    imitation = grpc.server(ThreadPoolExecutor(1), [service])
    port = imitation.add_insecure_port("127.0.0.1:0")
    imitation.start()
    try:
        printed = follow_comment("compute.go", f"127.0.0.1:{port}")
    finally:
        imitation.stop(None)
    assert printed_by_go(printed) == results.tolist()
    assert [message.boxes for message in received] == [
        schema.message("Boxes")(
            boxes=wanted[part], data=b"".join(region.tobytes() for region in regions[part])
        )
        for part in (slice(5), slice(5, None))
    ]
