"""The rows over loopback: tdreduce beside the sink, the Python server and a local computation."""

import contextlib
import functools
import re
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import measure
import numpy as np
import peers
from cases import FOUR, Case
from processes import Load, Server
from tensordict import TensorDict

import tdreduce
from tdreduce._transport.remote.schema import DTYPE, OP, message, method_path

_CHUNK_ROWS = 512  # 2 MiB, as the SDKs send.
_SMALL = Case("", ("var",), (0,), (16, 16))
_LARGE = Case("", ("var",), (0,), (16_384, 1024))
_STREAMED = Case("", FOUR, (0,), (262_144, 1024))


def _value(array):
    tensor = {"dtype": DTYPE.numbers["float32"], "shape": array.shape, "data": array.tobytes()}
    entry = {"key": "x", "value": {"tensor": tensor}}
    return {"dict": {"batch_size": array.shape[:1], "entries": [entry]}}


def _messages(case, array, streamed):
    reductions = [{"op": OP.numbers[op], "axes": {"dims": {"values": [0]}}} for op in case.ops]
    if not streamed:
        request = message("ReduceRequest")(input=_value(array), reductions=reductions)
        return [request.SerializeToString()]

    def encode(**kind):
        return message("ReduceStreamRequest")(**kind).SerializeToString()

    chunks = np.split(array, len(array) // _CHUNK_ROWS)
    return [
        encode(header={"reductions": reductions}),
        *(encode(chunk={"input": _value(chunk)}) for chunk in chunks),
        encode(end={}),
    ]


def _require_all_received(reply, request_bytes):
    if int(reply) != request_bytes:
        raise AssertionError(f"the sink received {int(reply)} of {request_bytes} bytes")


class _Caller:
    """Sends one case from C++ to any of the servers, and checks each reply."""

    def __init__(self, case, servers, stack, args, streamed=False):
        (array,) = case.make_data()
        self._expected = peers.reference(case, [array])
        self._load = stack.enter_context(Load(_messages(case, array, streamed), args))
        self._servers = servers
        self.ulps = {}

    def seconds(self, name, times=1, pause_microseconds=0):
        outcomes = self._load.call(self._servers[name], times, pause_microseconds)
        replies = [reply for _, reply in outcomes]
        if name == "sink":
            for reply in replies:
                _require_all_received(reply, self._load.request_bytes)
        else:
            self._check(name, replies)
        return [seconds for seconds, _ in outcomes]

    def _check(self, name, replies):
        answers = {
            tuple(result.value.dict.entries[0].value.tensor.data for result in reply.results)
            for reply in map(message("ReduceResponse").FromString, replies)
        }
        for answer in answers:
            results = [np.frombuffer(data, np.float32) for data in answer]
            if name == "ours":
                measure.require_accurate("a reply", results, self._expected)
            ulps = measure.worst_ulps(results, self._expected)
            self.ulps[name] = max(ulps, self.ulps.get(name, 0))


def _from_cpp(row, measure_with, args):
    """`measure_with(make_caller)` gives the timed caller, and a function that samples a server."""
    with contextlib.ExitStack() as stack:
        names = ["ours", "sink", "python"] if args.peers else ["ours", "sink"]
        servers = {name: stack.enter_context(Server(name, args)) for name in names}
        caller, sample = measure_with(
            functools.partial(_Caller, servers=servers, stack=stack, args=args)
        )
        contenders = {name: functools.partial(sample, name) for name in names}
        measure.take_turns(contenders, 1)  # Connects, and lets windows and heaps grow.
        row.seconds = measure.take_turns(contenders, args.rounds)
        row.ulps = caller.ulps
        row.peak_bytes = {name: server.peak_bytes() for name, server in servers.items()}


def _unary(make_caller):
    caller = make_caller(_LARGE)
    return caller, lambda name: caller.seconds(name)[0]


def _streamed(make_caller):
    caller = make_caller(_STREAMED, streamed=True)
    return caller, lambda name: caller.seconds(name)[0]


def _median_latency(make_caller):
    caller = make_caller(_SMALL)
    return caller, lambda name: statistics.median(caller.seconds(name, times=500))


def _tail_latency(make_caller):
    small, large = make_caller(_SMALL), make_caller(_LARGE)

    def sample(name):
        done = threading.Event()

        def crowd():
            while not done.is_set():
                large.seconds(name, times=2)

        with ThreadPoolExecutor(1) as pool:
            crowding = pool.submit(crowd)
            try:
                # Without pauses, most calls would fall where the server has nothing else to do.
                seconds = small.seconds(name, times=300, pause_microseconds=1000)
            finally:
                done.set()
            crowding.result()
        return float(np.quantile(seconds, 0.99))

    return small, sample


def _from_python(row, op, args):
    case = Case(row.name, (op,), (0,))
    (array,) = case.make_data()
    expected = peers.reference(case, [array])
    batch = TensorDict({"x": peers.to_torch(array)}, array.shape[:1])
    messages = _messages(case, array, streamed=True)
    with (
        Server("ours", args) as server,
        Server("sink", args) as sink,
        tdreduce.Client(server.address) as client,
        grpc.insecure_channel(sink.address, [("grpc.enable_retries", 0)]) as channel,
    ):
        calls = {"ours": lambda: [getattr(client, op)(batch, dim=0)]}
        if args.peers:
            calls["tensordict"] = lambda: [getattr(batch, op)(dim=0)]
            calls["numpy"] = peers.numpy_peer(case, [array])
        for name, call in calls.items():
            results, row.peak_bytes[name] = measure.with_peak_bytes(call)
            row.ulps[name] = measure.worst_ulps(map(peers.flatten, results), expected)

        calls["sink"] = lambda: channel.stream_unary(method_path("ReduceStream"))(iter(messages))
        checks = {
            "ours": lambda got: measure.require_accurate(
                row.name, map(peers.flatten, got), expected
            ),
            "sink": lambda reply: _require_all_received(reply, sum(map(len, messages))),
        }
        contenders = {
            name: functools.partial(measure.seconds, call, checks.get(name))
            for name, call in calls.items()
        }
        contenders["sink"]()
        row.seconds = measure.take_turns(contenders, args.rounds)
        row.peak_bytes["ours"] += server.peak_bytes()


def run(args):
    row = measure.Row
    streamed = "four statistics, 1 GiB streamed"
    for each, fill, how in [
        (row("var, 64 MiB, unary", {"sink": 0.65, "python": 8}), _from_cpp, _unary),
        (row(streamed, {"sink": 0.76}, max_bytes=256 << 20), _from_cpp, _streamed),
        (row("1 KiB call, median", {"sink": 0.53}), _from_cpp, _median_latency),
        (
            row("1 KiB call, p99 beside 64 MiB calls", {}, max_seconds=5e-3),
            _from_cpp,
            _tail_latency,
        ),
        (row("Python client.var(td, dim=0), 256 MiB", {"sink": 0.75}), _from_python, "var"),
        (row("Python client.mean(td, dim=0), 256 MiB", {}), _from_python, "mean"),
    ]:
        if re.search(args.only, each.name):
            fill(each, how, args)
            yield each
