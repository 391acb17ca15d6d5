"""The module's functions, the local client's settings, and what it shares with a server."""

import dataclasses
import pickle

import numpy as np
import pytest

import tdreduce
from tdreduce._transport.remote.schema import message

X = np.random.default_rng(0).standard_normal((6, 4))
DATA = {"x": X, "né": {"count": np.arange(6, dtype=np.uint8)}}


def test_every_method_is_a_function():
    names = {name for name in dir(tdreduce.Client) if not name.startswith("_")}
    for name in names - {"address", "close", "last_metrics", "local"}:
        assert getattr(tdreduce, name).__func__ is getattr(tdreduce.Client, name), name


def test_a_star_import_hides_no_builtin(python):
    assert (
        python("from tdreduce import *; print(sum.__module__, max.__module__)") == ["builtins"] * 2
    )


def test_a_pickle_keeps_the_settings():
    copy = pickle.loads(pickle.dumps(tdreduce.Client.local(threads=3, max_memory_mb=100)))
    found = copy.capabilities()
    assert (found.devices[0].threads, found.limits.max_memory_bytes) == (3, 100 << 20)
    assert (repr(copy), copy.address) == ("Client.local()", "local")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"threads": 0}, "threads must be a positive"),
        ({"threads": 1.5}, "threads must be a 64-bit integer"),
        ({"threads": 100_000}, "expected 1 to 1024"),
        ({"max_memory_mb": 1}, "at least 32 MiB"),
        ({"max_memory_mb": 2**60}, "max_memory_mb must be a positive 32-bit"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(tdreduce.InvalidArgumentError, match=cause):
        tdreduce.Client.local(**settings)


def test_the_memory_limit_refuses_only_what_cannot_be_cut():
    x = np.broadcast_to(np.arange(4, dtype=np.float32), (1 << 23, 4))
    with tdreduce.Client.local(max_memory_mb=32) as client:
        with pytest.raises(tdreduce.LimitExceededError, match=f"the limit is {32 << 20}"):
            client.topk(x.T, 1 << 22)
        assert client.mean(x) == client.median(x) == 1.5


def test_capabilities_and_metrics_are_those_of_a_server(remote_client):
    ours, theirs = tdreduce.capabilities(), remote_client.capabilities()
    assert (ours.version, ours.ops, ours.dtypes) == (theirs.version, theirs.ops, theirs.dtypes)
    sizes = {"max_message_bytes": 0, "max_memory_bytes": ours.limits.max_memory_bytes}
    assert ours.limits == dataclasses.replace(theirs.limits, **sizes)

    tdreduce.var(DATA, dim=0, weights=np.arange(6))
    remote_client.var(DATA, dim=0, weights=np.arange(6))
    ours, theirs = tdreduce.last_metrics(), remote_client.last_metrics
    for name in ("device", "fallback_reason", "input_bytes", "output_bytes"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours.compute_seconds > 0


def test_a_progress_bar_counts_the_input(capsys):
    assert tdreduce.sum(np.ones(1 << 20), progress=True) == 1 << 20
    assert "8.39M/8.39M" in capsys.readouterr().err


PARTIALS = {
    "tensor": lambda client: client.stats(X, ["var", "argmax"], 0, return_partial=True),
    "dict": lambda client: client.stats(
        DATA,
        {
            "a": tdreduce.Reduction("norm", p=-np.inf),
            "b": tdreduce.Reduction("sum", dim=(), reduce=True),
        },
        "t",
        batch_size=[6],
        names=["t"],
        return_partial=True,
    ),
    "segments": lambda client: client.segment_reduce(
        DATA, [0, 2] * 3, ["skew"], weights=np.ones(6), fill_value=np.nan, return_partial=True
    ),
    "exact fill": lambda client: client.stats(
        [1], ["amax"], fill_value=1 - 2**63, return_partial=True
    ),
}


@pytest.mark.parametrize("make", PARTIALS.values(), ids=PARTIALS)
def test_a_partial_has_the_bytes_of_a_servers(make, remote_client):
    ours, theirs = make(tdreduce), make(remote_client)
    assert ours == theirs
    merged = [each.merge([ours] * 2, return_partial=True) for each in (tdreduce, remote_client)]
    assert merged[0] == merged[1]


def test_a_partial_whose_elements_are_lists():
    proto = message("Partial").FromString(bytes(PARTIALS["tensor"](tdreduce)))
    for tensor in (named.tensor for state in proto.states for named in state.tensors):
        is_float = tensor.dtype == message("Tensor")(dtype="DTYPE_FLOAT64").dtype
        values = np.frombuffer(tensor.data, float if is_float else int).tolist()
        (tensor.float_values if is_float else tensor.int_values).extend(values)
        tensor.ClearField("data")
    merged = tdreduce.merge(tdreduce.Partial(proto.SerializeToString()))
    np.testing.assert_allclose(merged["var"], X.var(0, ddof=1), rtol=1e-14)


@pytest.mark.parametrize("has_checksum", [True, False])
def test_each_flipped_bit_of_a_partial_is_refused_or_harmless(has_checksum):
    proto = message("Partial").FromString(bytes(PARTIALS["exact fill"](tdreduce)))
    if not has_checksum:
        proto.ClearField("checksum")
    encoded, refused = proto.SerializeToString(), 0
    for bit in range(8 * len(encoded)):
        damaged = bytearray(encoded)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            result = tdreduce.merge(tdreduce.Partial(damaged))
        except (tdreduce.InvalidArgumentError, tdreduce.LimitExceededError):
            refused += 1
        else:
            assert not has_checksum or result == {"amax": 1}
    assert refused > 4 * len(encoded)


def test_a_partial_product_does_not_depend_on_the_call_before():
    x = np.random.default_rng(0).choice([1, -1, 0.5, 2], (40, 3)).astype(np.float16)
    partials = set()
    with tdreduce.Client.local(threads=1) as client:
        # The wide call leaves its value in the scratch memory, beside the narrow call's columns.
        for stale in (1, 0, np.inf):
            client.prod(np.full((64, 128), stale, np.float16), dim=0)
            partials.add(bytes(client.stats(x, ["prod"], dim=0, return_partial=True)))
    assert len(partials) == 1
