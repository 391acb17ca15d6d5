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
import shutil
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent

# With three sanitizer tools these add up to 7.5 minutes.
CONFORMANCE_SECONDS = 180
SANITIZER_SECONDS = 40
BENCH_SECONDS = 90
TORCH_SECONDS = 60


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


def run(command: list[str], seconds: int, *, in_bundle: bool = True) -> tuple[int | None, str]:
    """Returns the exit status, or None if time ran out, and all that was printed."""
    with subprocess.Popen(
        command,
        env={**os.environ, "LD_LIBRARY_PATH": library_path()} if in_bundle else None,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
            return process.returncode, output
        except subprocess.TimeoutExpired:
            pass
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return None, process.communicate()[0]


def judge(title: str, status: int | None, output: str) -> bool:
    if status == 0:
        print(f"{title}: passed")
    else:
        cause = "out of time" if status is None else f"exit status {status}"
        print(f"{title}: FAILED ({cause})\n{output[-6000:]}")
    return status == 0


def check_conformance() -> bool:
    command = [*bundled("gpu_conformance_test"), "--gtest_brief=1"]
    return judge("conformance", *run(command, CONFORMANCE_SECONDS))


def check_with_sanitizer(tool: str) -> bool:
    """Runs as much of the suite, shuffled, as the time allows."""
    title = f"compute-sanitizer {tool}"
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if sanitizer is None:
        print(f"{title}: skipped (not installed)")
        return True
    suite = [*bundled("gpu_conformance_test"), "--gtest_shuffle", "--gtest_random_seed=1"]
    status, output = run(
        [sanitizer, "--tool", tool, "--error-exitcode", "1", *suite], SANITIZER_SECONDS
    )
    reports = [line for line in output.splitlines() if line.startswith("========= ")]
    passed = output.count("[       OK ]")
    if status is None and passed and len(reports) <= 1 and "[  FAILED  ]" not in output:
        print(f"{title}: no errors in the {passed} tests that fit in {SANITIZER_SECONDS} s")
        return True
    return judge(title, status, output)


def target(case: str, peer: str) -> float | None:
    """The least that our speed should be, as a multiple of the peer's."""
    if "+" in case:
        return {"torch": 2.0}.get(peer)
    if peer == "copy":
        return 0.85 if case.endswith(("1024 MiB", "from host")) else None
    return {"cub": 0.85, "torch": 1.0, "tensordict": 10.0}.get(peer)


def parse_times(output: str) -> dict[str, dict[str, float]]:
    """Seconds, by case and by who took them."""
    times: dict[str, dict[str, float]] = {}
    for fields in (line.split("\t") for line in output.splitlines()):
        if len(fields) == 3:
            times.setdefault(fields[0], {})[fields[1]] = float(fields[2])
    return times


def advise_on_switch(times: dict[str, dict[str, float]]) -> str:
    """Finds the least size of the sweep from which the GPU always beats the CPU engine."""
    sweep = {int(case.split()[-2]): row for case, row in times.items() if "cpu" in row}
    if not sweep:
        return "The sweep did not run."
    last_loss = max((size for size, row in sweep.items() if row["cpu"] <= row["ours"]), default=0)
    wins = [size for size in sweep if size > last_loss]
    if not wins:
        return f"The CPU engine is still faster at {last_loss} MiB: use --device=cpu here."
    return f"The GPU is faster from {min(wins)} MiB up: use --cuda_min_bytes={min(wins) << 20}."


def print_table(times: dict[str, dict[str, float]]) -> None:
    print(f"{'case':30}{'ours, ms':>10}  our speed as a multiple of")
    for case, peers in times.items():
        ours = peers.get("ours")
        if ours is None:
            continue
        cells = []
        for peer, seconds in peers.items():
            if peer == "ours":
                continue
            least = target(case, peer)
            missed = f" (MISSES {least})" if least and seconds / ours < least else ""
            cells.append(f"{peer} {seconds / ours:.2f}{missed}")
        print(f"{case:30}{ours * 1e3:10.3f}  {', '.join(cells)}")


def check_speed() -> bool:
    status, output = run(bundled("gpu_bench"), BENCH_SECONDS)
    ok = judge("benchmarks", status, output)
    if importlib.util.find_spec("torch"):
        command = [sys.executable, "-u", str(HERE / "torch_bench.py")]
        status, torch_output = run(command, TORCH_SECONDS, in_bundle=False)
        output += torch_output
        if status != 0:
            print(f"torch: skipped (it did not run on this GPU)\n{torch_output[-500:]}")
    else:
        print("torch: skipped (not installed)")
    times = parse_times(output)
    print_table(times)
    print(advise_on_switch(times))
    return ok


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probe", action="store_true", help="only look for a GPU")
    arguments = parser.parse_args()
    if cause := missing_gpu():
        print(f"No GPU: {cause}. Nothing was checked.", file=sys.stderr)
        return 2
    if arguments.probe:
        return 0
    results = [check_conformance()]
    results += [check_with_sanitizer(tool) for tool in ("memcheck", "racecheck", "synccheck")]
    results.append(check_speed())
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
