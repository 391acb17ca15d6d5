"""`Partial.save` leaves the old file or the new one, whole."""

import itertools
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tdreduce

# Each line of input says after how many calls and returns within `save` to be killed.
# A fork saves, so that the package is imported once.
SAVE_UNTIL_KILLED = """
import itertools, os, signal, sys
import tdreduce

new = tdreduce.Partial.load(sys.argv[1])
for line in sys.stdin:
    last, steps = int(line), itertools.count()
    if not os.fork():
        sys.setprofile(lambda *event: next(steps) == last and os.kill(os.getpid(), signal.SIGKILL))
        new.save(sys.argv[2])
        sys.setprofile(None)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""

# The kernel writes as far as the limit, and then fails the write or kills the process.
SAVE_WITH_A_SIZE_LIMIT = """
import resource, signal, sys
import tdreduce

new = tdreduce.Partial.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[3]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (len(bytes(new)) // 2,) * 2)
new.save(sys.argv[2])
"""


@pytest.fixture(scope="module")
def old(client):
    return client.stats([1, 2], ["mean"], return_partial=True)


@pytest.fixture(scope="module")
def new(client):
    return client.stats(np.ones((2, 3000)), ["var"], dim=0, return_partial=True)


@pytest.fixture
def target(tmp_path, old):
    (tmp_path / "folder").mkdir()
    path = tmp_path / "folder" / "running.partial"
    path.write_bytes(bytes(old))
    return path


@pytest.fixture
def source(tmp_path, new):
    path = tmp_path / "new.partial"
    path.write_bytes(bytes(new))
    return path


def test_a_kill_at_any_moment(old, new, source, target):
    names = {bytes(old): "old", bytes(new): "new"}
    found = []
    command = [sys.executable, "-c", SAVE_UNTIL_KILLED, source, target]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as saver:
        for moment in itertools.count():
            target.write_bytes(bytes(old))
            print(moment, file=saver.stdin, flush=True)
            if (status := int(saver.stdout.readline())) != -signal.SIGKILL:
                break
            found.append(names.get(target.read_bytes(), "broken"))
    assert (status, target.read_bytes()) == (0, bytes(new))
    assert [name for name, _ in itertools.groupby(found)] == ["old", "new"]


@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"], ids=["an error", "a kill"])
def test_a_write_that_stops_halfway(run, old, source, target, action):
    errors = run(sys.executable, "-c", SAVE_WITH_A_SIZE_LIMIT, source, target, action, fails=True)
    assert target.read_bytes() == bytes(old)
    if action == "SIG_IGN":
        assert f"File too large: '{target}'" in errors
        assert list(target.parent.iterdir()) == [target]


def test_the_bytes_reach_the_disk_before_the_name_does(old, new, target, monkeypatch):
    synced = []

    def note(descriptor):
        status = os.fstat(descriptor)
        synced.append(("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, saved()))

    def saved():
        return tdreduce.Partial.load(target)

    monkeypatch.setattr(os, "fsync", note)
    new.save(target)
    assert synced == [(len(bytes(new)), old), ("folder", new)]


def test_links_and_permissions_stay(new, target, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(target)
    target.chmod(0o640)
    new.save(link)
    assert (link.is_symlink(), target.read_bytes()) == (True, bytes(new))
    assert stat.S_IMODE(target.stat().st_mode) == 0o640

    longest, ordinary = tmp_path / ("n" * 255), tmp_path / "ordinary"
    new.save(str(longest))
    ordinary.touch()
    assert longest.stat().st_mode == ordinary.stat().st_mode


def test_a_pipe_is_written_to(new, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(pipe.read_bytes)
        new.save(pipe)
        assert read.result(60) == bytes(new)
    assert pipe.is_fifo()


def test_an_error_names_the_callers_path(new, tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/x.partial'"):
        new.save(tmp_path / "missing" / "x.partial")
