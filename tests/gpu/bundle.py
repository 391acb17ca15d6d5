"""Runs the programs of an unpacked bundle, and reads what they print."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import importlib.util
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

# As GoogleTest marks a test, and as unittest does.
STARTED = re.compile(r"^\[ RUN +\] (\S+)|^test\w+ \((?:__main__\.)?(\S+)\)", re.MULTILINE)
ENDED = re.compile(
    r"\[ +(OK|SKIPPED|FAILED) +\].*?(?:\((\d+) ms\))?$"
    r"|(?:\.\.\. |^)(ok$|skipped(?= ['\"])|FAIL$|ERROR$)",
    re.MULTILINE,
)


@dataclasses.dataclass(frozen=True)
class Test:
    name: str
    ending: str  # Such as "ok" or "skipped". Empty if it never ended.
    milliseconds: int
    launches: dict[int, int]  # By the kernel's offset.

    @property
    def failed(self) -> bool:
        return self.ending not in ("ok", "skipped")


def tests_in(output: str) -> list[Test]:
    """The tests that GoogleTest or unittest started in this output, in order."""
    starts = list(STARTED.finditer(output))
    tests = []
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        text = output[start.end() : following.start() if following else None]
        end = ENDED.search(text)
        launches = re.findall(r"^launched (-?\d+) (\d+)$", text, re.MULTILINE)
        tests.append(
            Test(
                name=start[1] or start[2],
                ending=(end[1] or end[3]).lower() if end else "",
                milliseconds=int(end[2] or 0) if end else 0,
                launches={int(offset): int(count) for offset, count in launches},
            )
        )
    return tests


@dataclasses.dataclass(frozen=True)
class Outcome:
    title: str
    status: int | None  # None if time ran out.
    output: str

    def culprit(self) -> str:
        """The first test that failed, or else the whole process."""
        return next((test.name for test in tests_in(self.output) if test.failed), self.title)

    def verdict(self) -> str:
        if self.status == 0:
            return "passed"
        cause = "out of time" if self.status is None else f"exit status {self.status}"
        return f"FAILED in {self.culprit()} ({cause})"


def run(title: str, command: list[str], environment: dict[str, str], deadline: float) -> Outcome:
    """Ends the command, and whatever it has started, at the deadline."""
    if time.monotonic() >= deadline:
        return Outcome(title, None, "")
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            command,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return Outcome(title, status, output.read())


def glibc_version(text: str) -> list[int]:
    """The numbers of a text such as "glibc 2.36"."""
    return [int(part) for part in text.split()[1].split(".")]


def host_has(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def prepended(variable: str, *folders: Path | str) -> dict[str, str]:
    return {variable: ":".join(filter(None, [*map(str, folders), os.environ.get(variable)]))}


class Bundle:
    """What pack.py has laid out in a folder."""

    def __init__(self, root: Path) -> None:
        manifest = json.loads((root / "manifest.json").read_text())
        self.root = root
        self.on_harness: bool = manifest["on_harness"]
        self.kernels: dict[str, int] = manifest["kernels"]  # Their offsets, by name.
        self.environment = prepended("LD_LIBRARY_PATH", root / "lib")
        self.program = [str(root / "bin" / "gpu_check")]
        host = os.confstr("CS_GNU_LIBC_VERSION") or "glibc 0"
        if glibc_version(host) < glibc_version(manifest["glibc"]):
            (loader,) = (root / "glibc").glob("ld-*")
            path = f"{root}/glibc:{self.environment['LD_LIBRARY_PATH']}"
            self.program = [str(loader), "--library-path", path, *self.program]

    def list_tests(self, pattern: str, deadline: float) -> list[str]:
        command = [*self.program, "--gtest_list_tests", f"--gtest_filter={pattern}"]
        listing = run("the list of tests", command, self.environment, deadline)
        names, suite = [], ""
        for indent, name in re.findall(r"^( *)(\S+)(?:  #.*)?$", listing.output, re.MULTILINE):
            if indent:
                names.append(suite + name)
            else:
                suite = name
        if listing.status != 0 or not names:
            raise RuntimeError(f"no test was found for {pattern}:\n{listing.output}")
        return names

    def run_tests(self, names: list[str], deadline: float) -> Iterator[Outcome]:
        """A CUDA error can spoil a process, so after a failure the rest get a new one."""
        while names:
            command = [*self.program, "--gtest_fail_fast", f"--gtest_filter={':'.join(names)}"]
            outcome = run(names[0], command, self.environment, deadline)
            yield outcome
            if outcome.status in (0, None) or not any(t.failed for t in tests_in(outcome.output)):
                return
            names = names[names.index(outcome.culprit()) + 1 :]

    @contextlib.contextmanager
    def python_environment(self) -> Iterator[dict[str, str]]:
        """Adds only what the host lacks, since its own Python and torch share the process."""
        packages = [self.root / "python"]
        if importlib.util.find_spec("numpy") is None:
            packages.append(self.root / "python-numpy")
        harness = {"TDREDUCE_NATIVE_ON_HOST": str(self.root / "python/tdreduce/_native.abi3.so")}
        with tempfile.TemporaryDirectory() as libraries:
            for library in (self.root / "lib").iterdir():
                if not host_has(library.name):
                    Path(libraries, library.name).symlink_to(library)
            yield {
                **prepended("PYTHONPATH", *packages),
                **prepended("LD_LIBRARY_PATH", libraries),
                **(harness if self.on_harness else {}),
            }
