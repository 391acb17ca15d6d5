"""The client's side of Compute, against stand-ins that ask for odd boxes or break the rules."""

import asyncio
import os
import signal
import threading

import grpc
import numpy as np
import pytest

import tdreduce
from tdreduce._transport.remote.schema import message

X = np.arange(600.0 * 400).reshape(600, 400)  # Too large to go with its request.


def response(**kind):
    return message("ComputeResponse")(**kind).SerializeToString()


def box(start, shape, tensor=0):
    return {"tensor": tensor, "start": start, "shape": shape}


def wanted(*boxes):
    return response(wanted={"boxes": boxes})


def outline(*shape, dtype="DTYPE_FLOAT64"):
    tensor = {"dtype": dtype, "shape": shape}
    return response(outline={"results": [{"name": "sum", "value": {"tensor": tensor}}]})


def results(*boxes, elements=None):
    count = (
        sum(np.prod(each["shape"], dtype=int) for each in boxes) if elements is None else elements
    )
    return response(results={"boxes": boxes, "data": np.ones(count).tobytes()})


READ = response(input_read={})
SUMMARY = response(summary={"metrics": {"device": "DEVICE_CPU"}})
HALVES = box([0, 0], [2, 2]), box([0, 2], [2, 2])


def scripted(*responses):
    def handle(method, requests, context):
        next(requests)
        yield from responses

    return handle


@pytest.mark.parametrize(
    ("responses", "complaint"),
    [
        ([wanted(box([599, 0], [2, 400]))], r"\[2, 400\] at \[599, 0\].*not within tensor 0"),
        ([wanted(box([-1, 0], [1, 400]))], "not within"),
        ([wanted(box([5, 0], [-1, 400]))], "not within"),
        ([wanted(box([0], [1]))], "not within"),
        ([wanted(box([0, 0], [1, 1], tensor=1))], "tensor 1, but there are 1"),
        ([wanted(box([0, 0], [1, 1], tensor=-1))], "tensor -1"),
        ([], "before it had read the input"),
        ([READ, outline(2, 4), results(*HALVES)], "without a summary"),
        ([READ, SUMMARY], "without results"),
        ([READ, outline(2, 4), SUMMARY], "each element of result tensor 0 once"),
        ([READ, outline(), SUMMARY], "each element"),
        ([READ, outline(2, 4), results(HALVES[0]), SUMMARY], "each element"),
        ([READ, outline(2, 4), results(HALVES[0], HALVES[0]), SUMMARY], "each element"),
        ([READ, outline(2, 4), results(*HALVES), results(HALVES[1]), SUMMARY], "each element"),
        ([READ, outline(2, 4), results(box([0, 3], [2, 2]))], "not within"),
        ([READ, outline(2, 4), results(*HALVES, elements=7)], "too few bytes"),
        ([READ, outline(2, 4), results(*HALVES, elements=9)], "too many bytes"),
        ([READ, results(*HALVES)], "but there are 0"),
        ([READ, outline(2, 4), outline(2, 4)], "second outline"),
        ([READ, outline(-2)], r"shape \[-2\]"),
        ([READ, outline(2, dtype=99)], "unknown dtype 99"),
        ([READ, outline(2, 4), results(*HALVES), SUMMARY, SUMMARY], "after its summary"),
        ([READ, outline(2, 4), results(*HALVES)[:-1]], "cut short"),
        ([b"\xff"], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_server_that_breaks_the_rules_gives_no_result(either, stand_in, responses, complaint):
    address = stand_in(scripted(*responses))
    with pytest.raises(tdreduce.ServerError, match=f"{address} is at fault: .*{complaint}"):
        either(address, lambda client: client.sum(X))


@pytest.mark.parametrize(
    ("responses", "complaint"),
    [
        ([wanted(box([0], [1]))], "elements that it had been sent"),
        ([outline(2, 4), results(HALVES[0]), SUMMARY], "each element"),
        ([outline(2, 4), results(*HALVES)], "without a summary"),
    ],
)
def test_the_same_for_a_request_that_came_whole(either, stand_in, responses, complaint):
    with pytest.raises(tdreduce.ServerError, match=complaint):
        either(stand_in(scripted(*responses)), lambda client: client.evaluate(abs, [1.0]))


def test_the_script_itself_is_sound(either, stand_in):
    address = stand_in(scripted(READ, outline(2, 4), results(*HALVES), SUMMARY))
    assert either(address, lambda client: client.sum(X)).tolist() == [[1] * 4] * 2


def random_boxes(rng, start, shape):
    """Cuts the box at random into small ones, which cover each of its elements once."""
    dim = int(rng.integers(len(shape)))
    if np.prod(shape) < 20_000:
        yield box(start, shape)
    elif shape[dim] == 1:
        yield from random_boxes(rng, start, shape)
    else:
        size, step = int(rng.integers(1, shape[dim])), np.eye(len(shape), dtype=int)[dim]
        yield from random_boxes(rng, start, (shape + (size - shape[dim]) * step).tolist())
        yield from random_boxes(rng, (start + size * step).tolist(), (shape - size * step).tolist())


CUBE = np.arange(60.0 * 70 * 80).reshape(60, 70, 80)


@pytest.mark.parametrize(
    "data",
    [CUBE, CUBE.T, CUBE[::-1, :, ::2], CUBE.astype(">f8"), list(CUBE), list(map(list, CUBE))],
    ids=["plain", "transposed", "strided", "big-endian", "list", "nested list"],
)
def test_any_boxes_are_sliced_and_stored(either, stand_in, data):
    """The server asks for everything before it reads, and sends each answer back as results."""
    shape = list(np.shape(data))
    boxes = list(random_boxes(np.random.default_rng(0), [0, 0, 0], shape))
    asks = [boxes[at : at + 3] for at in range(0, len(boxes), 3)][::-1]

    def echo(method, requests, context):
        next(requests)
        yield outline(*shape)
        yield from (wanted(*each) for each in asks)
        for _ in asks:
            yield response(results=message("ComputeRequest").FromString(next(requests)).boxes)
        yield READ
        assert not list(requests)
        yield SUMMARY

    np.testing.assert_array_equal(either(stand_in(echo), lambda client: client.sum(data)), data)


def test_it_reads_while_it_cannot_write(either, stand_in):
    """This server takes no answer until its 64 MiB of results are gone."""
    rows, whole = 2**18, box([0, 0], X.shape)

    def stubborn(method, requests, context):
        next(requests)
        yield from [wanted(whole)] * 16
        yield outline(32, rows)
        yield from (results(box([row, 0], [1, rows])) for row in range(32))
        for _ in range(16):
            next(requests)
        yield from (READ, SUMMARY)

    assert either(stand_in(stubborn), lambda client: client.sum(X)).sum() == 32 * rows


@pytest.mark.parametrize(
    "error", [OSError("disk"), grpc.RpcError(), tdreduce.UnavailableError("x"), KeyboardInterrupt()]
)
def test_an_error_while_slicing_reaches_the_caller(either, relay, monkeypatch, error):
    def fail(self, tensor, box):
        assert threading.current_thread() is threading.main_thread()
        raise error

    front = relay()
    monkeypatch.setattr("tdreduce._inputs.frameworks.Framework.read", fail)
    with pytest.raises(type(error)) as caught:
        either(front.address, lambda client: client.sum(X))
    assert caught.value is error
    assert front.ended.acquire(timeout=60)
    assert len(front.calls) == 1


@pytest.fixture
def stalling(stand_in):
    """A server that says nothing. Its `arrived` and `abandoned` tell what became of a call."""

    def handle(method, requests, context):
        context.add_callback(handle.abandoned.set)
        handle.arrived.set()
        handle.abandoned.wait(60)
        yield from ()

    handle.arrived, handle.abandoned = threading.Event(), threading.Event()
    handle.address = stand_in(handle)
    return handle


CALLS = {
    "unary": lambda client: client.sum([1]),
    "whole": lambda client: client.evaluate(abs, [1]),
    "outlined": lambda client: client.sum(X),
    "stream": lambda client: client.stream([X], ["sum"]),
}


def own_threads():
    return [thread for thread in threading.enumerate() if thread.name == "tdreduce"]


@pytest.mark.parametrize("kind", CALLS)
def test_ctrl_c_cancels_the_call(stalling, wait_until, kind):
    def interrupt():
        if stalling.arrived.wait(60):
            os.kill(os.getpid(), signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with tdreduce.Client(stalling.address, timeout=60) as client:
            with pytest.raises(KeyboardInterrupt):
                CALLS[kind](client)
            assert stalling.abandoned.wait(30)
            wait_until(lambda: not own_threads())
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("kind", CALLS)
def test_cancelling_a_task_cancels_its_call(stalling, wait_until, kind):
    async def main():
        async with tdreduce.AsyncClient(stalling.address) as client:
            task = asyncio.create_task(CALLS[kind](client))
            assert await asyncio.to_thread(stalling.arrived.wait, 60)
            task.cancel()
            assert await asyncio.to_thread(stalling.abandoned.wait, 30)

    asyncio.run(main())
    wait_until(lambda: not own_threads())


@pytest.mark.parametrize("kind", CALLS)
def test_closing_the_client_ends_its_call(stalling, kind):
    async def main():
        async with tdreduce.AsyncClient(stalling.address) as client:
            task = asyncio.create_task(CALLS[kind](client))
            assert await asyncio.to_thread(stalling.arrived.wait, 60)
        with pytest.raises(tdreduce.Error, match="closed"):
            await task

    asyncio.run(main())


@pytest.mark.parametrize("kind", CALLS)
def test_a_timeout(either, stalling, kind):
    with pytest.raises(tdreduce.DeadlineExceededError, match="timeout of 0.1 s"):
        either(stalling.address, CALLS[kind], timeout=0.1)
