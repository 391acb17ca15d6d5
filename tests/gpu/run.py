"""Checks the CUDA engine on this machine's GPU, from the bundle that scripts/gpu-check packs.

It needs an NVIDIA driver. compute-sanitizer, torch and tensordict are used where they are present.
The exit status is 0 if all ran well, 1 if something failed, and 2 without a GPU. A missed speed
target is reported but is no failure.
"""

from __future__ import annotations

import argparse
import collections
import ctypes
import importlib.util
import os
import re
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import speed_table
from bundle import Bundle, Outcome, Test, run, tests_in

HERE = Path(__file__).resolve().parent
PROCESSES = min(8, len(os.sched_getaffinity(0)))
SANITIZERS = ("memcheck", "racecheck", "synccheck")
NOT_A_GPU = (
    "NOT A GPU RUN: the host harness stood in for the device. It shows that the bundle works, and "
    "nothing about a GPU or its speed."
)


class Skipped(Exception):
    """The host lacks what a stage needs."""


class Stage:
    """The log and the findings of one stage. The log is written as each process ends."""

    def __init__(self, bundle: Bundle, log: Path, deadline: float) -> None:
        self.bundle = bundle
        self.log = log
        self.deadline = deadline
        self.failures: list[str] = []
        self.endings: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()
        log.write_text(f"{NOT_A_GPU}\n" if bundle.on_harness else "")

    def record(self, outcome: Outcome) -> None:
        with self._lock, self.log.open("a") as log:
            log.write(
                f"#### {outcome.verdict()}: the process of {outcome.title}\n{outcome.output}\n"
            )
            for test in tests_in(outcome.output):
                self.endings[test.ending] += 1
            if outcome.status != 0:
                self.failures.append(outcome.verdict())

    def run_tests(self, pattern: str, processes: int) -> None:
        names = self.bundle.list_tests(pattern, self.deadline)

        def run_share(share: int) -> None:
            for outcome in self.bundle.run_tests(names[share::processes], self.deadline):
                self.record(outcome)

        in_parallel(run_share, range(processes))
        order = {name: place for place, name in enumerate(names)}
        self.failures.sort(key=lambda verdict: order.get(verdict.split()[2], len(order)))

    def run_python(self, title: str, *arguments: str) -> None:
        with self.bundle.python_environment() as environment:
            self.record(run(title, [sys.executable, "-u", *arguments], environment, self.deadline))

    def earlier_tests(self) -> list[Test]:
        """Those that the first two stages started, in this run or in one with the same logs."""
        logs = [self.log.with_stem(stage) for stage in ("engine", "conformance")]
        if not all(log.exists() for log in logs):
            raise RuntimeError("it needs the logs of the stages engine and conformance")
        return [test for log in logs for test in tests_in(log.read_text())]


def in_parallel(work: Callable[..., None], items: Iterable[object]) -> None:
    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(work, items))


def check_engine(stage: Stage) -> None:
    stage.run_tests("-Gpu/Conformance.*:Speed.*", 1)


def check_conformance(stage: Stage) -> None:
    stage.run_tests("Gpu/Conformance.*", PROCESSES)


def check_coverage(stage: Stage) -> None:
    tests = stage.earlier_tests()
    for kernel, offset in stage.bundle.kernels.items():
        count = sum(offset in test.launches for test in tests if test.ending == "ok")
        stage.record(Outcome(kernel, int(count == 0), f"{count} tests that passed launched it"))


def check_import(stage: Stage) -> None:
    program = (
        "import numpy, tdreduce; client = tdreduce.Client.local(device='cuda');"
        "total = client.sum(numpy.arange(101.0)); print(total, client.last_metrics);"
        "assert total == 5050 and client.last_metrics.device == 'cuda'"
    )
    stage.run_python("a sum through the extension", "-c", program)


def check_resident_tensors(stage: Stage) -> None:
    stage.run_python("resident_check.py", str(HERE / "resident_check.py"), "-v")


def check_speed(stage: Stage) -> None:
    stage.run_tests("Speed.*", 1)


def check_beside_torch(stage: Stage) -> None:
    if importlib.util.find_spec("torch") is None:
        raise Skipped("torch is not installed")
    seconds = stage.deadline - time.monotonic() - 10  # Importing torch takes some.
    stage.run_python("torch_bench.py", str(HERE / "torch_bench.py"), str(seconds))


def tests_to_sanitize(tests: list[Test], kernels: Iterable[int]) -> list[str]:
    """For each kernel, of the quicker half of its tests, the one that launches it most often."""
    chosen = set()
    for kernel in kernels:
        users = [test for test in tests if test.ending == "ok" and kernel in test.launches]
        users.sort(key=lambda test: test.milliseconds)
        if quicker := users[: (len(users) + 1) // 2]:
            chosen.add(max((test.launches[kernel], test.name) for test in quicker)[1])
    return sorted(chosen)


def check_with_sanitizers(stage: Stage) -> None:
    bundle = stage.bundle
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if bundle.on_harness:
        tools: dict[str, list[str]] = {"the harness's own checks": []}
    elif sanitizer:
        tools = {tool: [sanitizer, "--tool", tool, "--error-exitcode", "1"] for tool in SANITIZERS}
    else:
        raise Skipped("compute-sanitizer is not installed")
    names = tests_to_sanitize(stage.earlier_tests(), bundle.kernels.values())
    if not names:
        raise RuntimeError("no test that launches a kernel has passed")

    def sanitize(job: tuple[str, str]) -> None:
        tool, name = job
        command = [*tools[tool], *bundle.program, f"--gtest_filter={name}"]
        outcome = run(f"{name} under {tool}", command, bundle.environment, stage.deadline)
        if "Device not supported" in outcome.output:
            raise Skipped("compute-sanitizer does not support this device")
        stage.record(outcome)

    in_parallel(sanitize, [(tool, name) for tool in tools for name in names])


# Each stage with its share of the time, in seconds of a run of the default length. What one leaves
# goes to the next.
STAGES: dict[str, tuple[Callable[[Stage], None], int]] = {
    "engine": (check_engine, 30),
    "conformance": (check_conformance, 110),
    "coverage": (check_coverage, 1),
    "import": (check_import, 14),
    "resident": (check_resident_tensors, 60),
    "speed": (check_speed, 90),
    "sanitizers": (check_with_sanitizers, 70),
    "torch": (check_beside_torch, 90),
}


def run_stage(check: Callable[[Stage], None], stage: Stage) -> str:
    """Returns its verdict, whatever goes wrong."""
    try:
        check(stage)
    except Skipped as lack:
        if not stage.failures:
            return f"skipped: {lack}"
    except Exception as error:
        stage.record(Outcome(f"run.py, since {error}".splitlines()[0], 1, traceback.format_exc()))
    if stage.failures:
        more = len(stage.failures) - 1
        return stage.failures[0] + (f", and in {more} more" if more else "")
    passed, skipped = stage.endings["ok"], stage.endings["skipped"]
    counts = f", {passed} tests" if passed else ""
    counts += f"; {skipped} more were skipped" if skipped else ""
    # unittest skips a whole class without starting its tests.
    reasons = sorted(set(re.findall(r"\bskipped '(.+)'$", stage.log.read_text(), re.MULTILINE)))
    return f"passed{counts}" + "".join(f"; {reason}" for reason in reasons)


def run_stages(bundle: Bundle, names: list[str], seconds: float, logs: Path) -> bool:
    """Rewrites report.md after each stage, so that a run that is cut off leaves one."""
    banner = f"{NOT_A_GPU}\n\n" if bundle.on_harness else ""
    print(banner, end="")
    scale = seconds / sum(STAGES[name][1] for name in names)
    deadline = time.monotonic()
    rows, output, passed = [], "", True
    for name in names:
        check, share = STAGES[name]
        start = time.monotonic()
        deadline += share * scale
        stage = Stage(bundle, logs / f"{name}.log", deadline)
        verdict = run_stage(check, stage)
        print(f"{name}: {verdict}", flush=True)
        passed &= not stage.failures
        rows.append([name, verdict, f"{time.monotonic() - start:.0f}"])
        if name != "sanitizers":
            output += stage.log.read_text()
        summary = speed_table.table(["Stage", "Result", "Seconds"], rows)
        report = f"{banner}{summary}\n{speed_table.render(output)}"
        (logs / "report.md").write_text(report)
    print(f"\n{report}\nThis report and each stage's whole log are in {logs}.\n{banner}", end="")
    return passed


def missing_gpu() -> str | None:
    """Says why there is no GPU to check, if there is none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    code = driver.cuInit(0)
    return f"the driver found no usable GPU (error {code})" if code else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probe", action="store_true", help="only look for a GPU")
    parser.add_argument("--logs", type=Path, default=HERE / "logs", help="a folder for the logs")
    parser.add_argument("--only", choices=STAGES, action="append", help="run just this stage")
    parser.add_argument("--seconds", type=float, default=465, help="the limit for the whole run")
    arguments = parser.parse_args()
    bundle = None if arguments.probe else Bundle(HERE)
    if not (bundle and bundle.on_harness) and (cause := missing_gpu()):
        print(f"No GPU: {cause}. Nothing was checked.", file=sys.stderr)
        return 2
    if bundle is None:
        return 0
    arguments.logs.mkdir(parents=True, exist_ok=True)
    names = [name for name in STAGES if name in (arguments.only or STAGES)]
    return 0 if run_stages(bundle, names, arguments.seconds, arguments.logs) else 1


if __name__ == "__main__":
    sys.exit(main())
