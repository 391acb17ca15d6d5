"""ReduceStream: what it answers, what it refuses, and what it does to the server."""

import itertools
import os
import signal
from pathlib import Path

import grpc
import numpy as np
import pytest
from stubs import END, Stub, chunk, header, numbers, op, refused, results, serialized

MIB = 1 << 20
WORK = 'tdreduce_memory_bytes{use="work"}'
WATCHED = "--metrics_listen=127.0.0.1:0"
SUM = header(op("sum"))
ROWS = chunk(np.ones((2, 3), np.float32))
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED


def series(name, **labels):
    labels |= {
        "grpc_method": "ReduceStream",
        "grpc_service": "tdreduce.v1.ReductionService",
        "grpc_type": "client_stream",
    }
    return name + "{" + ",".join(f'{key}="{labels[key]}"' for key in sorted(labels)) + "}"


def test_batches_give_what_one_call_gives(stub):
    obs, reward = numbers(9, 4, 5), numbers(9, 4, dtype=np.int16)

    def batch(rows):
        size = len(obs[rows])
        return {
            "batch_size": [size, 4],
            "dim_names": ["env", "time"],
            "next": {
                "batch_size": [size, 4, 5],
                "obs": obs[rows],
                "none": {"batch_size": [size, 4, 5]},
            },
            "reward": reward[rows],
        }

    reductions = [
        op("mean", axes={"names": {"values": ["env"]}}, keepdim=True, key_suffix="_mean"),
        op("argmax", axes={"scope": "SCOPE_BATCH"}),
        op("argmin", [0, 2], select=[{"keys": ["next"]}]),
        op("sum", across_leaves=True),
        op("quantile", [0], quantiles=[0.25, 0.5], exclude=[{"keys": ["next", "obs"]}]),
    ]
    chunks = [chunk(batch(rows)) for rows in np.s_[:4, 4:4, 4:5, 5:]]
    streamed = stub.stream(header(*reductions), *chunks, END)
    assert streamed.results == stub.reduce(batch(np.s_[:]), *reductions).results
    assert streamed.metrics.input_bytes == obs.nbytes + reward.nbytes
    np.testing.assert_array_equal(results(streamed)["argmax"]["reward"], reward.argmax())


def test_a_checkpoint_comes_a_few_leaves_at_a_time(stub):
    embed, bias, w = numbers(7, 3, dtype=np.int8), numbers(5, dtype=np.float16), numbers(6, 2)
    whole = {"h.0.embed": embed, "step": np.int64(99), "head": {"b": bias, "w": w}, "h.1.w": w + 1}
    chunks = [
        {"h.0.embed": embed[:2]},
        {"step": np.int64(99), "head": {"b": bias}},
        {"h.1.w": w + 1, "head": {"w": w[:1]}},
        {"head": {"w": w[1:]}, "h.0.embed": embed[2:]},
    ]
    reductions = [
        op("amax"),
        op("sum", across_leaves=True),
        op("argmax", across_leaves=True, exclude=[{"keys": ["step"]}]),
        op("norm", across_leaves=True, group_depth=1, group_separator="."),
        op("count", select=[{"keys": ["head", "w"]}]),
        op("median", across_leaves=True),
    ]
    streamed = stub.stream(header(*reductions), *map(chunk, chunks), END)
    assert streamed.results == stub.reduce(whole, *reductions).results
    flat = np.concatenate([leaf.ravel() for leaf in (embed, bias, w, w + 1)])
    assert results(streamed)["argmax"] == flat.argmax()


def test_each_chunk_has_its_own_mask_and_weights(stub):
    x, weights = numbers(6, 2, dtype=np.float64), np.arange(6.0).reshape(6, 1)
    mask = np.array([True, False])
    chunks = chunk(x[:4], weights=weights[:4], mask=mask), chunk(x[4:], weights=weights[4:])
    mean = results(stub.stream(header(op("mean", [0])), *chunks, END))["mean"]
    counted = weights * np.vstack([[mask] * 4, np.ones((2, 2))])
    np.testing.assert_allclose(mean, np.average(x, 0, counted), rtol=1e-15)


def test_rows_that_wait_in_a_batch_keep_their_masks_and_weights(stub):
    x, weights = numbers(60, 3, 4, dtype=np.float64), numbers(60, dtype=np.int8)[:, None]
    masks = np.tile([True, False, True], (60, 1))
    masks[40:] = [False, True, True]
    chunks = [
        chunk(
            {"batch_size": [2, 3], "x": x[i : i + 2]},
            mask=masks[i],
            weights=weights[i : i + 2] if i % 14 else np.float32(weights[i : i + 2]),
        )
        for i in range(0, 60, 2)
    ]
    asked = op("sum", [0, 1]), op("median", [0, 1], ignore_weights=True)
    got = results(stub.stream(header(*asked), *chunks, END))
    np.testing.assert_array_equal(got["sum"]["x"], np.einsum("ijk,ij->k", x, masks * weights))
    np.testing.assert_array_equal(got["median"]["x"], np.median(x[masks], 0))


def test_rows_that_never_come_are_an_empty_input(stub):
    nothing = chunk(np.ones((0, 2), np.float32))
    assert results(stub.stream(header(op("sum", [0])), nothing, END))["sum"].tolist() == [0, 0]
    with refused("amax has no value over a dim of size 0"):
        stub.stream(header(op("amax", [0])), nothing, END)


def test_the_reply_follows_the_options(stub):
    listed = {"tensor": {"dtype": "DTYPE_INT8", "shape": [2], "int_values": [1, 2]}}
    reply = stub.stream(SUM, {"chunk": {"input": listed}}, chunk(np.int8([4])), END)
    assert reply.results[0].value.tensor.int_values == [7]

    shape_only = {"chunk": {"input": {"tensor": {"dtype": "DTYPE_INT8", "shape": [1 << 40, 3]}}}}
    asked = header(op("var", [0]), op("median", [0]), options={"validate_only": True})
    reply = stub.stream(asked, shape_only, shape_only, END)
    assert [(r.value.tensor.shape, r.value.tensor.data) for r in reply.results] == [([3], b"")] * 2
    assert reply.metrics.input_bytes == 6 << 40

    with refused("this server uses no GPU", grpc.StatusCode.FAILED_PRECONDITION):
        stub.stream(header(op("sum"), options={"device": "DEVICE_CUDA"}), ROWS, END)


def pair(a, b=None):
    leaves = {"a": np.ones(a)} if b is None else {"b": np.ones(b)}
    return chunk({"batch_size": [a if b is None else b], **leaves})


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        ("the stream is empty; expected a header", []),
        ("the stream is empty; expected at least one chunk", [SUM, END]),
        ("a chunk came before the header", [ROWS, SUM, END]),
        ("a second header came after 1 chunks", [SUM, ROWS, SUM]),
        ("an empty message came", [SUM, {}]),
        ("cut short: it closed after 2 chunks", [SUM, ROWS, ROWS]),
        ("a message came after the end", [SUM, ROWS, END, ROWS]),
        ("not a well-formed message", [SUM, serialized(ROWS)[:-1], END]),
        ("chunk 0: the input: has no value", [SUM, {"chunk": {}}, END]),
        ("no reductions", [header(), ROWS, END]),
        ("p does not apply to sum", [header(op("sum", p=1))]),
        ("cumsum gives a result as long as its input", [header(op("cumsum", [0]))]),
        ("median needs all its data at once", [header(op("median"), return_partial=True)]),
        ("dim 0 of shape [2, 3] is kept", [header(op("sum", [1])), ROWS, END]),
        (
            "chunk 1: the input: the dtype is float64, but was float32 before",
            [SUM, ROWS, chunk(np.ones((2, 3))), END],
        ),
        (
            'key "a": the shape [2, 4] does not continue [2, 3] along dim 0',
            [
                header(op("argmax")),
                chunk({"a": np.ones((2, 3))}),
                chunk({"a": np.ones((2, 4))}),
                END,
            ],
        ),
        ("the shape [6] does not continue", [SUM, ROWS, chunk(np.ones(6, np.float32)), END]),
        ("is a dict, but was a tensor", [SUM, ROWS, chunk({}), END]),
        ("the batch size [] does not continue [2]", [SUM, pair(2), chunk({}), END]),
        (
            "the dim names are not those",
            [SUM, pair(2), chunk({"batch_size": [1], "dim_names": ["x"]}), END],
        ),
        (
            'key "b" ends with the shape [2] and key "a" with [3]',
            [SUM, pair(2), pair(0, 2), pair(1), END],
        ),
        ('key "s": it comes twice', [SUM, chunk({"s": 1.0}), chunk({"s": 1.0}), END]),
        ("it has weights, but those before", [SUM, chunk([1.0]), chunk([1.0], weights=1.0), END]),
        ("the weight at [0] is -1", [SUM, chunk([1.0], weights=[-1.0]), END]),
        ("mask of shape [2] cannot be broadcast", [SUM, chunk([1.0], mask=[True, True]), END]),
        (
            'key "typo" is not in the input',
            [header(op("sum", select=[{"keys": ["typo"]}])), pair(2), END],
        ),
    ],
)
def test_a_bad_stream_gets_an_error_that_names_the_cause(stub, text, messages):
    with refused(text):
        stub.stream(*messages)
    assert results(stub.stream(SUM, ROWS, END))["sum"] == 6


def test_an_error_does_not_wait_for_the_rest_of_the_stream(stub):
    with refused("chunk 1"):
        stub.open(SUM, ROWS, chunk([1.0])).result()


def test_quantiles_are_held_within_memory_and_refused_past_it(start_server, connect):
    stub = Stub(connect(start_server("--max_memory_mb=64").address))
    piece = serialized(chunk(np.arange(MIB // 4, dtype=np.float32)))
    assert results(stub.stream(header(op("median")), piece, piece, END))["median"] == 131071.5
    # A call may take 35 MiB, so these rows fit only if no second copy is made to select from.
    assert results(stub.stream(header(op("median")), *[piece] * 17, END))["median"] == 131071.5
    with refused("an exact quantile or median holds all its data", EXHAUSTED):
        stub.stream(header(op("median")), *[piece] * 64, END)
    assert results(stub.stream(header(op("count")), *[piece] * 64, END))["count"] == 16 * MIB
    with refused("chunk 4: states of shape [1000000]: the call needs at least", EXHAUSTED):
        stub.stream(header(op("var", [0])), *[chunk(np.ones((4, 10**6), np.int8))] * 5, END)


def test_a_stalled_sender_times_out(start_server, connect):
    stub = Stub(connect(start_server("--transfer_timeout=200ms").address))
    for call in [stub.open(), stub.open(SUM, ROWS)]:
        with refused("the stream stalled", grpc.StatusCode.DEADLINE_EXCEEDED):
            call.result()


def test_a_client_that_goes_frees_its_memory(start_server, connect, scrape, wait_until):
    server = start_server(WATCHED, "--transfer_timeout=1h")
    for leave in (lambda wire, call: call.cancel(), lambda wire, call: wire.channel.close()):
        wire = connect(server.address)
        call = Stub(wire).open(header(op("var", [0])), chunk(np.ones((1, MIB), np.int8)))
        wait_until(lambda: scrape(server)[WORK] > 48 * MIB)
        leave(wire, call)
        wait_until(lambda: scrape(server)[WORK] == 0)
    wait_until(
        lambda: scrape(server)[series("grpc_server_handled_total", grpc_code="Canceled")] == 2
    )
    assert scrape(server)["tdreduce_input_bytes_total"] == 0


def test_idle_streams_delay_nobody(start_server, connect, scrape, wait_until):
    server = start_server("--max_memory_mb=64", WATCHED)
    wire = connect(server.address)
    stub = Stub(wire)
    calls = [stub.open(SUM, ROWS) for _ in range(40)]
    wait_until(lambda: scrape(server)["tdreduce_admitted_calls"] == 40)
    assert scrape(server)[WORK] < 16 * MIB
    calls += [stub.open(SUM) for _ in range(4)]

    assert wire.sum(b"\1" * 8 * MIB) == 8 * MIB
    assert results(stub.stream(SUM, ROWS, END))["sum"] == 6
    for call in calls:
        call.send(ROWS, END, None)
    assert [results(call.result())["sum"] for call in calls] == [12] * 40 + [6] * 4


def test_a_stream_needs_the_token_and_is_counted_and_logged(
    start_server, connect, scrape, read_log, wait_until, tmp_path
):
    (tmp_path / "token").write_text("correct-horse-battery")
    server = start_server(f"--token_file={tmp_path}/token", "--log_level=debug", WATCHED)
    stub = Stub(connect(server.address))
    with refused("token", grpc.StatusCode.UNAUTHENTICATED):
        stub.stream(SUM, ROWS, END)
    signed = [("authorization", "Bearer correct-horse-battery")]
    stub.stream(SUM, ROWS, ROWS, END, metadata=signed)
    with refused("before the header"):
        stub.start(itertools.repeat(ROWS, 100_000), metadata=signed).result()

    def codes():
        return sorted(line["code"] for line in read_log(server) if "method" in line)

    wait_until(lambda: len(codes()) == 3)
    assert codes() == ["InvalidArgument", "OK", "Unauthenticated"]
    assert {
        series("grpc_server_msg_received_total"): 5,
        series("grpc_server_msg_sent_total"): 1,
        'tdreduce_reductions_total{device="cpu",op="sum"}': 1,
        "tdreduce_input_bytes_total": 48,
    }.items() <= scrape(server).items()


@pytest.mark.parametrize("patient", [True, False])
def test_sigterm_gives_a_stream_time_to_finish(start_server, connect, patient):
    server = start_server(f"--shutdown_timeout={'1h' if patient else '100ms'}")
    wire = connect(server.address)
    assert wire.sum() == 6
    call = Stub(wire).open(SUM, ROWS)
    assert wire.sum() == 6  # It follows on the same connection, so the stream has arrived.
    server.process.send_signal(signal.SIGTERM)
    if patient:
        with pytest.raises(grpc.FutureTimeoutError):
            call.result(timeout=1)
        call.send(ROWS, END, None)
        assert results(call.result())["sum"] == 12
    else:
        assert call.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
    assert server.process.wait(60) == 0


def processor_seconds(server):
    ticks = Path(f"/proc/{server.process.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


LONG = pytest.mark.skipif("TDREDUCE_LONG_TESTS" not in os.environ, reason="TDREDUCE_LONG_TESTS")


@pytest.mark.parametrize("mib", [512, pytest.param(5120, marks=LONG)])
def test_a_long_stream_takes_little_memory(start_server, connect, mib):
    server = start_server("--max_connection_age=100ms")  # Which must not end a stream.
    usual = np.random.default_rng(0).integers(0, 255, 4 * MIB, dtype=np.uint8)
    last = usual.copy()
    last[12345] = 255
    chunks = [serialized(chunk(usual))] * (mib // 4 - 1) + [chunk(last)]
    asked = header(op("mean"), op("var"), op("argmax"))
    got = results(Stub(connect(server.address)).stream(asked, *chunks, END))

    n = mib * MIB
    counts = np.bincount(usual, minlength=256) * (len(chunks) - 1) + np.bincount(last)
    total, squares = (sum(int(c) * x**k for x, c in enumerate(counts)) for k in (1, 2))
    assert got["mean"] == total / n
    assert got["var"] == pytest.approx((n * squares - total**2) / (n * (n - 1)), rel=1e-15, abs=0)
    assert got["argmax"] == n - 4 * MIB + 12345
    seconds, peak_mib = processor_seconds(server), server.peak_resident_mib()
    print(f"{mib} MiB took {seconds} s of the server's processor time and {peak_mib:.0f} MiB")
    assert peak_mib < 256
