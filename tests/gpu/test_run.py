"""run.py keeps the evidence of a run that goes wrong. A script stands in for the test program."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# It prints what GoogleTest would. A failure spoils the rest of its process, as a sticky error does.
PROGRAM = r"""
import fnmatch, os, sys, time
LAUNCHES = {"GpuEngine.Starts": [], "Speed.Sums": []}
LAUNCHES |= {f"Gpu/Conformance.T{i}/Whole": [-16, 32] if i == 5 else [-16] for i in range(20)}
wanted, _, unwanted = sys.argv[-1].partition("=")[2].partition("-")
matches = lambda name, patterns: any(fnmatch.fnmatch(name, p) for p in patterns.split(":"))
names = [n for n in LAUNCHES if matches(n, wanted or "*") and not matches(n, unwanted)]
if "--gtest_list_tests" in sys.argv:
    print("Running main() from gtest_main.cc")
    for name in names:
        print(name.replace(".", ".\n  "), " # GetParam() = Whole")
    sys.exit()
for name in names:
    print("[ RUN      ]", name, flush=True)
    if matches(name, os.environ.get("HANG", "")):
        time.sleep(60)
    if matches(name, os.environ.get("FAIL", "")):
        sys.exit("the GPU gives 3 and the CPU 4")
    for offset in LAUNCHES[name]:
        print("launched", offset, 1)
    if name == "Speed.Sums":
        print("time\tsum\tkernels\t0.002\ntime\tsum\tCUB\t0.001")
        print("auto\tmedian\t2\t1048576\t0.004\t0.001\tcpu\t0.004")
    print("[       OK ]", name, "(1 ms)")
"""
STAGES = ("engine", "conformance", "coverage", "speed", "sanitizers")


@pytest.fixture
def run(tmp_path):
    for script in ("bundle.py", "run.py", "speed_table.py"):
        shutil.copy(Path(__file__).with_name(script), tmp_path)
    kernels = {"RowKernel": -16, "RareKernel": 32}
    manifest = {"on_harness": True, "glibc": "glibc 2.0", "kernels": kernels}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    program = tmp_path / "bin/gpu_check"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable} -S\n{PROGRAM}")
    program.chmod(0o755)

    def run(*arguments, stages=STAGES, **environment):
        only = [f"--only={stage}" for stage in stages]
        command = [sys.executable, tmp_path / "run.py", *only, *arguments]
        status = subprocess.run(command, env=os.environ | environment, check=False).returncode
        return status, {log.stem: log.read_text() for log in (tmp_path / "logs").iterdir()}

    return run


def test_a_run_on_the_harness_says_so_and_marks_missed_targets(run):
    status, logs = run()
    assert status == 0
    assert all(text.startswith("NOT A GPU RUN") for text in logs.values())
    assert "| conformance | passed, 20 tests |" in logs["report"]
    assert "| sum | 2.000 |  | CUB 0.50 (misses 0.85) |" in logs["report"]
    assert "| median | 2 | 4.00, cpu (misses: 4.00 times as long) |" in logs["report"]
    assert "Conformance.T5/Whole" in logs["sanitizers"]


def test_failures_are_named_and_everything_else_still_runs(run):
    status, logs = run(FAIL="*T3/*:*T5/*:*T11/*")
    assert status == 1
    assert "FAILED in Gpu/Conformance.T3/Whole (exit status 1), and in 2 more" in logs["report"]
    assert logs["conformance"].count("the GPU gives 3 and the CPU 4") == 3
    assert logs["conformance"].count("[       OK ]") == 17
    assert "| coverage | FAILED in RareKernel" in logs["report"]
    assert "| speed | passed" in logs["report"]
    assert "| sanitizers | passed" in logs["report"]


def test_a_test_that_hangs_is_named_and_leaves_the_next_stage_its_time(run):
    status, logs = run("--seconds=8", stages=("engine", "speed"), HANG="GpuEngine.*")
    assert status == 1
    assert "| engine | FAILED in GpuEngine.Starts (out of time) |" in logs["report"]
    assert "| speed | passed" in logs["report"]
