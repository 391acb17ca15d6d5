"""The engine leaves its host process in good order."""

import asyncio
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array
import distributed
import numpy as np
import pytest

import tdreduce

# It takes no memory, and hours to reduce.
ENDLESS = np.broadcast_to(np.float32(1), (1 << 34, 1024))
DEFINITIONS = """
import os, signal, threading, time
endless = np.broadcast_to(np.float32(1), (1 << 34, 1024))
def helpers():
    tasks = [f"/proc/self/task/{each}" for each in os.listdir("/proc/self/task")]
    return [task for task in tasks if open(f"{task}/comm").read() == "tdreduce\\n"]
"""


def test_other_threads_run_during_a_call_and_closing_ends_it(wait_until):
    client = tdreduce.Client.local(threads=1)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.var, ENDLESS, dim=0)
        wait_until(lambda: client._transport._running)
        assert tdreduce.sum([1, 2]) == 3
        client.close()
        with pytest.raises(tdreduce.InvalidArgumentError, match="the client is closed"):
            call.result(60)


def test_threads_share_a_client():
    def work(number):
        x = np.full((1000, 300 * number), number, np.int32)
        return tdreduce.sum(x), tdreduce.last_metrics().input_bytes

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(1, 25)))
    assert results == [(300_000 * n * n, 1_200_000 * n) for n in range(1, 25)]


def test_a_timeout_ends_a_call():
    with pytest.raises(tdreduce.DeadlineExceededError, match=r"timeout of 0\.05 s"):
        tdreduce.var(ENDLESS, dim=0, timeout=0.05)


@pytest.mark.parametrize(
    "call", ["var(endless, dim=0)", "evaluate(lambda: tdreduce.rand(1 << 40).sum())"]
)
def test_ctrl_c_ends_a_call(python, call):
    code = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    tdreduce.{call}
except KeyboardInterrupt:
    print("interrupted", tdreduce.sum([1, 2]))"""
    assert python(DEFINITIONS + code) == ["interrupted", "3"]


def test_cancelling_a_task_ends_its_thread(wait_until):
    async def main():
        async with tdreduce.AsyncClient.local() as client:
            for data in (ENDLESS, [ENDLESS, ENDLESS]):
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(client.var(data, dim=(0, 1)), 0.05)
            return await asyncio.gather(client.sum([1, 2]), client.mean([np.ones(99)] * 2))

    assert asyncio.run(main()) == [3, 1]
    wait_until(lambda: all(thread.name != "tdreduce" for thread in threading.enumerate()))


def test_under_asyncio_boxes_are_read_on_the_loops_thread(monkeypatch):
    threads = set()

    def read(self, tensor, box):
        threads.add(threading.current_thread())
        raise OSError("the disk failed")

    monkeypatch.setattr("tdreduce._inputs.frameworks.Framework.read", read)
    with pytest.raises(OSError, match="the disk failed"):
        asyncio.run(tdreduce.AsyncClient.local().sum([np.ones(1 << 21)] * 2))
    assert threads == {threading.current_thread()}


def test_a_child_forked_during_calls_computes_with_threads_of_its_own(python):
    code = """
os.environ["TDREDUCE_NUM_THREADS"] = "2"
x = np.ones((2048, 1024), np.float32)
def churn(data):
    while True:
        tdreduce.var(data, dim=0)
for data in (x, x.T, x[:4]):
    threading.Thread(target=churn, args=(data,), daemon=True).start()
for _ in range(40):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        is_right = tdreduce.sum(x.T) == x.size
        os._exit(0 if is_right and len(os.listdir("/proc/self/task")) == 2 else 1)
    print(os.waitpid(child, 0)[1])"""
    assert python(DEFINITIONS + code) == ["0"] * 40


@pytest.mark.parametrize("data", ["endless", "[endless, endless]", "np.ones(10)"])
def test_the_interpreter_exits_while_daemon_threads_are_in_calls(run, data):
    code = f"""
import sys, numpy as np, tdreduce
{DEFINITIONS}
def churn():
    while True:
        tdreduce.var({data})
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)  # Each thread then asks for the GIL during the shutdown.
sys.modules["slow"] = Slow()
os.dup2(1, 2)
for _ in range(3):
    threading.Thread(target=churn, daemon=True).start()
time.sleep(0.1)"""
    assert run(sys.executable, "-c", code) == ""


def test_threads_start_late_sleep_when_idle_and_end_with_their_client(python):
    code = """
def state():
    status = open("/proc/self/status").read().splitlines()
    signals = [line for line in status if line.startswith(("SigBlk", "SigIgn", "SigCgt"))]
    return signals, dict(os.environ), os.sched_getaffinity(0), os.listdir("/proc/self/fd")
threading.Thread().start()  # The C library installs handlers with the first thread.
before = state()
client = tdreduce.Client.local(threads=3)
client.sum(np.ones(100))
print(len(helpers()))
client.sum(np.ones(1 << 22))
for _ in range(600):
    time.sleep(0.1)
    states = [open(f"{task}/stat").read().split()[2] for task in helpers()]
    if states == ["S", "S"]:
        break
print(*states, state() == before)
client.close()
time.sleep(0.1)
print(len(helpers()))"""
    assert python(DEFINITIONS + code) == ["0", "S", "S", "True", "0"]


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, "1"),
        ({"OMP_NUM_THREADS": "3,1"}, "3"),
        ({"OMP_NUM_THREADS": "3", "TDREDUCE_NUM_THREADS": "5"}, "5"),
    ],
)
def test_the_default_number_of_threads(python, variables, threads):
    code = """
    import os
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(tdreduce.capabilities().devices[0].threads)"""
    others = {name: text for name, text in os.environ.items() if not name.endswith("NUM_THREADS")}
    assert python(code, env=others | variables) == [threads]


def test_the_module_exports_one_symbol_and_needs_no_grpc(run, python):
    path = sys.modules["tdreduce._native"].__file__
    assert run("nm", "--dynamic", "--defined-only", path).split()[2:] == ["PyInit__native"]
    assert not re.search("grpc|protobuf", run("ldd", path))
    code = """
    import sys
    print(tdreduce.sum([1, 2]), "grpc" in sys.modules, "google.protobuf" in sys.modules)"""
    assert python(code) == ["3", "False", "False"]


def test_dask_workers_in_other_processes_need_no_server():
    x = np.random.default_rng(0).standard_normal((600, 7))
    settings = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, cluster.get_client() as workers:
        lazy = tdreduce.var(dask.array.from_array(x, (100, 4)), dim=0)
        np.testing.assert_allclose(workers.compute(lazy).result(), x.var(0, ddof=1), rtol=1e-13)
        assert workers.submit(tdreduce.sum, [1, 2]).result() == 3
