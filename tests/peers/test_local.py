"""The engine in one process with the frameworks."""

import re
import sys
import threading
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch
from tensordict import TensorDict, lazy_stack

import tdreduce

pytestmark = pytest.mark.usefixtures("local_client")

SHAPE = (16384, 1024)


def mib_added(run):
    def kib(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, VmHWM.
    before = kib("VmRSS")
    run()
    return (kib("VmHWM") - before) / 1024


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(SHAPE, requires_grad=True),
        lambda: torch.ones(SHAPE[::-1], dtype=torch.bfloat16).T,
        lambda: jax.numpy.ones(SHAPE).block_until_ready(),
        lambda: jax.numpy.ones(SHAPE, "bfloat16").block_until_ready(),
        lambda: tf.Variable(tf.ones(SHAPE)),
    ],
    ids=["torch", "torch bfloat16", "jax", "jax bfloat16", "tensorflow"],
)
def test_no_tensor_is_copied_or_sliced(make, monkeypatch):
    x = make()
    monkeypatch.delattr("tdreduce._inputs.frameworks.Framework.read")
    assert float(tdreduce.mean(x)) == 1
    assert mib_added(lambda: tdreduce.var(x, dim=0)) < 16


@pytest.mark.parametrize("ones", [torch.ones, jax.numpy.ones, tf.ones])
def test_a_large_result_is_not_copied(ones):
    x = ones(SHAPE)
    tdreduce.softmax(x, dim=1)
    assert mib_added(lambda: np.asarray(tdreduce.softmax(x, dim=1)[0])) < 64 + 16


def test_a_tensors_storage_stays_resizable():
    x = torch.ones(4)
    assert tdreduce.sum(x) == 4
    assert x.resize_(4096).shape == (4096,)


def test_a_negated_view_and_a_tensor_without_storage():
    assert tdreduce.sum(torch.tensor([1 + 2j, 3j]).conj().imag) == -5
    whole = torch.ones(4)
    rest = whole[1:]
    whole.untyped_storage().resize_(0)
    for freed in (whole, rest):
        with pytest.raises(tdreduce.InvalidArgumentError, match="has no memory"):
            tdreduce.sum(freed)


def test_the_callers_flushing_of_denormals_changes_nothing():
    x = np.full(1 << 20, 2.0**-149, np.float32)
    torch.set_flush_denormal(True)
    try:
        total = tdreduce.sum(x, dtype="float64")
        assert x[0] * np.float32(2) == 0  # The setting is still in force.
    finally:
        torch.set_flush_denormal(False)
    assert total == 2.0**-129


@pytest.mark.parametrize("kind", ["dense", "locked", "empty", "lazy stack"])
def test_out_is_filled_as_tensordict_fills_it(client, kind):
    td = TensorDict(a=torch.randn(3, 4, 2), n={"b": torch.randn(3, 4)}, batch_size=[3, 4])
    expected = td.logsumexp(1, out=td[:, 0].clone())
    out = torch.zeros_like(expected)
    out = {
        "locked": out.clone().lock_(),
        "empty": TensorDict(batch_size=[3]),
        "lazy stack": lazy_stack(list(out.clone())),
    }.get(kind, out)
    held = out.get("a", None)
    assert client.logsumexp(td, dim=1, out=out) is out
    torch.testing.assert_close(out.to_dict(), expected.to_dict())
    assert kind not in ("dense", "locked") or out["a"] is held


def test_autograd_notices_that_out_was_written(client):
    x, out = torch.ones(1 << 19, requires_grad=True), torch.ones(1 << 19)
    loss = (x * out).sum()
    client.cumsum(x, dim=0, out=out)
    assert out[-1] == 1 << 19
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(tdreduce.InvalidArgumentError, match="cannot be written"):
        client.cumsum(out, dim=0, out=x)


class Sums(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, number):
        return tdreduce.sum(np.full((512, 1024), number + 1, np.int32).T)


def test_a_dataloader_forks_workers_a_hundred_times_while_the_parent_reduces():
    x = np.ones((8192, 1024), np.float32)
    stop, totals = threading.Event(), []

    def reduce():
        while not stop.is_set():
            totals.append(tdreduce.sum(x))

    loader = torch.utils.data.DataLoader(
        Sums(), num_workers=1, multiprocessing_context="fork", timeout=60
    )
    reducer = threading.Thread(target=reduce)
    reducer.start()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # JAX, which the workers do not use, warns of forks.
            for _ in range(100):
                assert [int(batch) for batch in loader] == [1 << 19, 1 << 20]
    finally:
        stop.set()
        reducer.join()
    assert set(totals) == {1 << 23}


def test_it_works_before_the_others_are_imported(run):
    """In this process the engine was loaded after them, so a new one tries the other order."""
    program = """
import numpy as np, tdreduce
x = np.ones(1 << 20, np.float32)
print(tdreduce.sum(x))
import grpc, torch, tensorflow as tf, jax, pyarrow.compute
print(pyarrow.compute.sum(x).as_py(), tdreduce.sum(torch.tensor(x) * 1).item())
print(tdreduce.sum(tf.constant(x) * 1).numpy(), tdreduce.sum(jax.numpy.asarray(x) * 1))
"""
    assert [float(word) for word in run(sys.executable, "-c", program).split()] == [1 << 20] * 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_flat_tensordict_keeps_its_names_and_dtypes(dtype):
    x = torch.arange(48.0).reshape(2, 4, 3, 2).to(dtype)
    batch = TensorDict({"b": x[1], "a": x[0, ..., 0]}, [4, 3], names=["time", "env"])
    result = tdreduce.amax(batch, dim="time")
    assert (result.names, list(result.keys())) == (["env"], ["b", "a"])
    for key, leaf in batch.items():
        torch.testing.assert_close(result[key], leaf.amax(0))
    negated = {"a": torch.tensor([2j]).conj().imag}
    assert tdreduce.sum(negated)["a"] == -2
