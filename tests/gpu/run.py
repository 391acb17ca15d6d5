"""Checks the CUDA engine on this machine's GPU, from the bundle that scripts/gpu-check packs.

It needs an NVIDIA driver and Python 3.8. compute-sanitizer, torch and tensordict are used where
they are present. The exit status is 0 if all ran well, 1 if something failed, and 2 without a GPU.
A missed speed target is reported but is no failure.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import speed_table

HERE = Path(__file__).resolve().parent

# These add up to 7.5 minutes.
CONFORMANCE_SECONDS = 150
SANITIZER_SECONDS = 120
BENCH_SECONDS = 120
TORCH_SECONDS = 60

# A sticky error fails the rest of its process, so the tests are spread over several.
SHARDS = 8
SANITIZERS = ("memcheck", "racecheck", "synccheck")
# Between them, these launch every kernel.
SANITIZED_TESTS = (
    "LengthsAroundVectorAndBlockSizes",
    "MasksAndWeightsBroadcast",
    "HugeSegmentsAmongSmallOnes",
    "SoftmaxOfOddLengths",
    "ScansOfOddLengths",
    "QuantilesOfOddLengths",
    "LoadsFollowEveryKindOfWalk",
    "WideStatesOfLongCells",
)


class Outcome(NamedTuple):
    title: str
    status: int | None  # None if time ran out.
    output: str

    def verdict(self) -> str:
        if self.status == 0:
            return "passed"
        cause = "out of time" if self.status is None else f"exit status {self.status}"
        started = re.findall(r"^\[ RUN      \] (\S+)", self.output, re.MULTILINE)
        passed = set(re.findall(r"^\[       OK \] (\S+)", self.output, re.MULTILINE))
        first = next((test for test in started if test not in passed), None)
        return f"FAILED ({cause})" + (f", first in {first}" if first else "")


def missing_gpu() -> str | None:
    """Says why there is no GPU to check, if there is none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    code = driver.cuInit(0)
    return f"the driver found no usable GPU (error {code})" if code else None


def bundled(program: str) -> list[str]:
    """The command for a bundled program, on the bundle's C library if the host's is older."""

    def version(text: str) -> list[int]:
        return [int(part) for part in text.split()[1].split(".")]

    path = str(HERE / "bin" / program)
    host = os.confstr("CS_GNU_LIBC_VERSION") or "glibc 0"
    if version(host) >= version((HERE / "glibc" / "version").read_text()):
        return [path]
    (loader,) = (HERE / "glibc").glob("ld-*")
    return [str(loader), "--library-path", f"{HERE}/glibc:{library_path()}", path]


def library_path() -> str:
    return ":".join(filter(None, [str(HERE / "lib"), os.environ.get("LD_LIBRARY_PATH")]))


def run(title: str, command: list[str], deadline: float, **environment: str) -> Outcome:
    with subprocess.Popen(
        command,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=deadline - time.monotonic())
            return Outcome(title, process.returncode, output)
        except subprocess.TimeoutExpired:
            pass
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return Outcome(title, None, process.communicate()[0])


def run_bundled(commands: dict[str, list[str]], seconds: int) -> list[Outcome]:
    """Runs the commands side by side, within `seconds` for all."""
    deadline = time.monotonic() + seconds

    def run_one(title: str) -> Outcome:
        return run(title, commands[title], deadline, LD_LIBRARY_PATH=library_path())

    with ThreadPoolExecutor(SHARDS) as pool:
        return list(pool.map(run_one, commands))


def report(stage: str, outcomes: list[Outcome], logs: Path) -> bool:
    """Writes the stage's whole log, and prints what failed."""
    log = logs / f"{stage}.log"
    log.write_text("".join(f"#### {o.title}: {o.verdict()}\n{o.output}\n" for o in outcomes))
    failures = [outcome for outcome in outcomes if outcome.status != 0]
    tests = sum(outcome.output.count("[       OK ]") for outcome in outcomes)
    count = f", {tests} tests passed" if tests else ""
    print(f"{stage}: {'FAILED' if failures else 'passed'}{count}; see {log}")
    for failure in failures:
        print(f"  {failure.title}: {failure.verdict()}")
    return not failures


def check_conformance(logs: Path) -> bool:
    sharded = ["env", f"GTEST_TOTAL_SHARDS={SHARDS}"]
    commands = {
        f"shard {i}": [*sharded, f"GTEST_SHARD_INDEX={i}", *bundled("gpu_conformance_test")]
        for i in range(SHARDS)
    }
    return report("conformance", run_bundled(commands, CONFORMANCE_SECONDS), logs)


def check_with_sanitizers(logs: Path) -> bool:
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if sanitizer is None:
        print("sanitizers: skipped (compute-sanitizer is not installed)")
        return True
    # compute-sanitizer fails a process that launches nothing, and so a name that matches no test.
    commands = {
        f"{tool}, {test}": [
            *(sanitizer, "--tool", tool, "--error-exitcode", "1"),
            *bundled("gpu_conformance_test"),
            f"--gtest_filter=*.{test}/Whole",
        ]
        for tool in SANITIZERS
        for test in SANITIZED_TESTS
    }
    return report("sanitizers", run_bundled(commands, SANITIZER_SECONDS), logs)


def check_speed(logs: Path) -> bool:
    outcomes = run_bundled({"gpu_bench": bundled("gpu_bench")}, BENCH_SECONDS)
    if importlib.util.find_spec("torch"):
        command = [sys.executable, "-u", str(HERE / "torch_bench.py")]
        outcomes.append(run("torch", command, time.monotonic() + TORCH_SECONDS))
    else:
        print("torch: skipped (not installed)")
    table = speed_table.render("".join(outcome.output for outcome in outcomes))
    (logs / "speed.md").write_text(table)
    print(table)
    return report("speed", outcomes, logs)


STAGES = {
    "conformance": check_conformance,
    "sanitizers": check_with_sanitizers,
    "speed": check_speed,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probe", action="store_true", help="only look for a GPU")
    parser.add_argument("--logs", type=Path, default=HERE / "logs", help="a folder for the logs")
    parser.add_argument("--only", choices=STAGES, action="append", help="run just this stage")
    arguments = parser.parse_args()
    if cause := missing_gpu():
        print(f"No GPU: {cause}. Nothing was checked.", file=sys.stderr)
        return 2
    if arguments.probe:
        return 0
    arguments.logs.mkdir(parents=True, exist_ok=True)
    results = [STAGES[stage](arguments.logs) for stage in arguments.only or STAGES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
