"""More bytes in flight than gRPC's memory quota holds. Calls may fail, but the server must live."""

import subprocess
import sys
from pathlib import Path

import pytest

CLIENTS = Path(__file__).with_name("large_clients.py")
LOADS = {
    "twelve": ["stream"] * 8 + ["evaluate"] * 2 + ["mean"] * 2,
    "oversized": ["oversized"] + ["mean"] * 4,
}


# The calls grow with the memory. The small ones use up the quota often even on a slow machine.
@pytest.mark.parametrize(
    ("load", "memory_mb"), [("twelve", 512), ("twelve", 32), ("oversized", 32)]
)
def test_the_server_outlives_large_clients(start_server, pytestconfig, load, memory_mb):
    server = start_server(f"--max_memory_mb={memory_mb}")
    seconds = pytestconfig.getoption("--soak-seconds")
    command = [sys.executable, CLIENTS, server.address, str(memory_mb), str(seconds), *LOADS[load]]
    subprocess.run(command, check=True, timeout=seconds + 400)
