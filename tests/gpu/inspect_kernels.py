"""Checks what nvcc makes of each kernel, which needs no GPU.

No kernel may spill registers, use local memory, call a host function or have arithmetic that may be
fused, and those that stage tiles must do so with 16-byte loads. The exit status is 1 if one fails.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

# The first is also the PTX's: it is the oldest with asynchronous copies.
ARCHITECTURES = (80, 90)
STAGE_TILES = {"row.cu", "column.cu"}
# CUDA's own sin and cos reduce arguments past 2^31 in a table of five words on the stack.
STACK_BYTES = {"map.cu": 40}
VECTOR_LOAD = re.compile(r"cp\.async\.c[ag]\.shared\.global[^;]*\], 16\b")
# Without a rounding mode, such as the .rn that -fmad=false gives it, a product may be fused into
# an addition.
FUSABLE = re.compile(r"\b(?:add|sub|mul)(?:\.ftz)?\.f(?:32|64)\b")


def output_of(command: list[str], directory: str | None = None) -> str:
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{shlex.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout + result.stderr


def compile_to_ptx(entry: dict[str, str], ptx: Path, *extra: str) -> Path:
    """Uses the build's own options, and returns the ptxas that belongs to its nvcc."""
    words = shlex.split(entry["command"])
    options = [w for w in words[: words.index("-c")] if not w.startswith("--generate-code")]
    target = [f"-arch=compute_{ARCHITECTURES[0]}", "-ptx", entry["file"], "-o", str(ptx)]
    output_of([*options, *extra, *target], entry["directory"])
    return Path(words[0]).resolve().with_name("ptxas")


def calls_host_code(entry: dict[str, str], ptx: Path) -> bool:
    """Such a call works on the harness. From constexpr code or a visitor, nvcc accepts it in
    silence, as a call to address 0, and then optimises away the path that leads to it."""
    compile_to_ptx(entry, ptx, "-G")
    return ".callprototype" in ptx.read_text()


def largest(pattern: str, report: str) -> int:
    """Over all the functions of a file. It raises if ptxas has changed its wording."""
    return max(int(number) for number in re.findall(pattern, report))


def inspect(entry: dict[str, str], scratch: Path) -> bool:
    name = Path(entry["file"]).name
    ptx = scratch / "kernel.ptx"
    calls_host = calls_host_code(entry, ptx)
    ptxas = compile_to_ptx(entry, ptx)
    vector_loads = len(VECTOR_LOAD.findall(ptx.read_text()))
    may_fuse = FUSABLE.search(ptx.read_text()) is not None
    passed = True
    for number in ARCHITECTURES:
        target = [f"-arch=sm_{number}", "-o", str(scratch / "kernel.cubin")]
        report = output_of([str(ptxas), "-v", *target, str(ptx)])
        registers = largest(r"Used (\d+) registers", report)
        spills = largest(r"(\d+) bytes spill", report)
        stack = largest(r"(\d+) bytes (?:stack frame|cumulative stack)", report)
        faults = {
            "SPILLS": spills > 0,
            "USES LOCAL MEMORY": stack > STACK_BYTES.get(name, 0),
            "CALLS HOST CODE": calls_host,
            "MAY FUSE ARITHMETIC": may_fuse,
            "HAS NO 16-BYTE LOADS": name in STAGE_TILES and vector_loads == 0,
        }
        verdict = ", ".join(fault for fault, found in faults.items() if found)
        print(f"{name:20}sm_{number}{registers:11}{spills:9}{stack:7}{vector_loads:15}  {verdict}")
        passed &= not verdict
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build directory that is configured with CUDA")
    parser.add_argument("files", nargs="*", help="only these, such as row.cu")
    arguments = parser.parse_args()
    commands = json.loads((arguments.build / "compile_commands.json").read_text())
    kernels = [
        entry
        for entry in commands
        if entry["file"].endswith(".cu") and "tdreduce_cuda.dir" in entry["command"]
    ]
    if not kernels:
        sys.exit("this build has no CUDA kernels")
    if arguments.files:
        by_name = {Path(entry["file"]).name: entry for entry in kernels}
        kernels = [by_name.get(name) or sys.exit(f"no kernel {name}") for name in arguments.files]
    print(f"{'file':25}{'registers':>11}{'spilled':>9}{'stack':>7}{'16-byte loads':>15}")
    with tempfile.TemporaryDirectory() as scratch:
        results = [inspect(entry, Path(scratch)) for entry in kernels]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
