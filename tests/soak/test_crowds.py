"""The crowds of loads.py, each alone and all together. Every call must succeed, within memory."""

import json
import statistics
import subprocess
import sys
import time

import loads
import pytest

MIB = 1 << 20
RESIDENT = "process_resident_memory_bytes"
MAX_RESIDENT_MIB = 512 * 4 / 3
MAX_IDLE_MIB = 100
MAX_GROWTH_MIB = 32
# One load alone shows what it will within this time.
MAX_SECONDS_ALONE = 30
# These would draw a short run of all crowds out to minutes.
LONG_ONLY = ["200 quantiles", "25,000 leaves"]


@pytest.fixture
def server(start_server):
    return start_server(*loads.FLAGS, "--metrics_listen=127.0.0.1:0")


@pytest.fixture
def seconds(pytestconfig):
    return pytestconfig.getoption("--soak-seconds")


@pytest.fixture
def sanitized(pytestconfig):
    return pytestconfig.getoption("--sanitized")


def apply(server, seconds, names, meanwhile=lambda: None):
    """Returns the number of calls, all of which have had the right answer."""
    command = [sys.executable, loads.__file__, server.address, str(seconds), *names]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as clients:
        while clients.poll() is None:
            meanwhile()
            time.sleep(0.25)
        ended = json.loads(clients.stdout.read().removeprefix("started"))
    assert ended.keys() == {"OK"}, ended
    return ended["OK"]


def turned_away(series):
    counted = ("tdreduce_rejections_total", "tdreduce_resets_total")
    return {name.split('"')[1] for name, n in series.items() if n and name.startswith(counted)}


@pytest.fixture
def check_aftermath(server, scrape, wait_until, sanitized):
    """Nobody but an offender was turned away, and memory stayed in bounds and has fallen."""

    def check():
        assert turned_away(scrape(server)) <= {"over_limit", "broken_upload"}
        idle = {
            "tdreduce_queued_calls": 0,
            'tdreduce_memory_bytes{use="uploads"}': 0,
            'tdreduce_memory_bytes{use="work"}': 0,
            'tdreduce_memory_bytes{use="idle_pool"}': 0,
        }
        wait_until(lambda: idle.items() <= scrape(server).items())
        if not sanitized:
            assert server.peak_resident_mib() < MAX_RESIDENT_MIB
            wait_until(lambda: scrape(server)[RESIDENT] < MAX_IDLE_MIB * MIB)

    return check


@pytest.mark.parametrize("name", loads.LOADS)
def test_a_crowd_is_served(server, seconds, check_aftermath, name):
    calls = apply(server, min(seconds, MAX_SECONDS_ALONE), [name])
    print(f"\n{name}: {calls} calls, at most {server.peak_resident_mib():.0f} MiB resident")
    assert calls >= len(loads.LOADS[name])
    check_aftermath()


def test_bystanders_outlast_a_message_past_the_quota(server, seconds, scrape):
    apply(server, min(seconds, MAX_SECONDS_ALONE), loads.PAST_THE_QUOTA)
    # Debian's gRPC resets calls, and a current one refuses the message from its first bytes.
    assert turned_away(scrape(server)) & {"memory_quota", "broken_upload"}


def test_all_crowds_at_once_leave_memory_level(server, seconds, scrape, check_aftermath):
    names = [name for name in loads.LOADS if name not in LONG_ONLY or seconds >= 60]
    samples = []
    calls = apply(server, seconds, names, lambda: samples.append(scrape(server)[RESIDENT] / MIB))
    quarter = len(samples) // 4
    quarters = [statistics.median(samples[i * quarter : (i + 1) * quarter]) for i in range(4)]
    peak = server.peak_resident_mib()
    print(f"\n{calls} calls. Resident MiB by quarter: {[*map(round, quarters)]}; peak {peak:.0f}")
    if seconds >= 60:
        assert quarters[3] < max(quarters[:3]) + MAX_GROWTH_MIB
    # What is left once the server is idle again shows a leak better than anything under load.
    check_aftermath()
