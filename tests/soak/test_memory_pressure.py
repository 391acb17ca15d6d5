"""More bytes in flight than gRPC's memory quota holds. Calls may fail, but the server must live."""

import collections
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLIENT = Path(__file__).with_name("large_client.py")


def run_client(server, seconds, call):
    """In a process of its own, since the clients of one process share a connection."""
    command = [sys.executable, CLIENT, server.address, str(seconds), call]
    return collections.Counter(json.loads(subprocess.check_output(command, timeout=seconds + 300)))


def test_the_server_outlives_twelve_large_clients(start_server, pytestconfig):
    server = start_server("--max_memory_mb=512")
    seconds = pytestconfig.getoption("--soak-seconds")
    calls = ["stream"] * 8 + ["evaluate"] * 2 + ["mean"] * 2
    with ThreadPoolExecutor(len(calls)) as threads:
        outcomes = threads.map(lambda call: run_client(server, seconds, call), calls)
        print(f"\nCalls: {dict(sum(outcomes, collections.Counter()))}")
    assert server.process.poll() is None, server.log.read_text()[-4000:]
    for call in ["stream", "evaluate", "mean"]:
        run_client(server, 0, call)
