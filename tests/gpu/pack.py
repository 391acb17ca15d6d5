"""Lays out the bundle that run.py runs, from a build. scripts/gpu-check calls it.

The Python that runs it must have the requirements of scripts/requirements/test.txt.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
SCRIPTS = ("bundle.py", "resident_check.py", "run.py", "speed_table.py", "torch_bench.py")
# The extension loads in any Python from 3.10 on, but what it imports is built for one.
PYTHONS = sorted({"3.12", f"3.{sys.version_info.minor}"})
KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(")
# The bundle's glibc is used only where the host's is older. The driver then loads the last three
# libraries, which must come from the same glibc.
C_LIBRARY = ("ld-", "libc.so", "libm.so")
DRIVERS_C_LIBRARY = ("libdl.so.2", "libpthread.so.0", "librt.so.1")
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def find_kernels(program: Path) -> dict[str, int]:
    """Every kernel in the sources, with the offset by which launches.cc reports it."""
    symbols = output_of("nm", "--demangle", "--defined-only", program)

    def addresses(namespace: str, name: str) -> list[int]:
        scope = rf"tdreduce::{namespace}::(?:\(anonymous namespace\)::)?"
        pattern = rf"^(\w+) [tTW] (?:void )?{scope}{name}(?:<[^()]*>)?\([^()]*\)$"
        found = [int(address, 16) for address in re.findall(pattern, symbols, re.MULTILINE)]
        return found or sys.exit(f"{program} has no function {name}")

    (origin,) = addresses("testing", "NoteLaunch")
    kernels = {}
    for source in sorted((REPOSITORY / "engine/cuda/kernels").rglob("*.cu")):
        text = source.read_text()
        names = KERNEL.findall(text)
        if len(names) != text.count("__global__"):
            sys.exit(f"a kernel in {source} is not declared like the others")
        for name in names:
            for instance, address in enumerate(addresses("gpu", name)):
                kernels[f"{name}<{instance}>" if instance else name] = address - origin
    return kernels


def copy_libraries(binaries: list[Path], bundle: Path) -> None:
    for path in set(re.findall(r"(/\S+) \(0x", output_of("ldd", *binaries))):
        library = Path(path)
        shutil.copy(library, bundle / ("glibc" if library.name.startswith(C_LIBRARY) else "lib"))
        if library.name.startswith("libc.so"):
            for name in DRIVERS_C_LIBRARY:
                shutil.copy(library.with_name(name), bundle / "glibc")


def unpack_wheels(packages: list[str], folder: Path) -> None:
    """The wheels for different Pythons share a folder, since their modules' names differ."""
    pinned = [f"{package}=={metadata.version(package)}" for package in packages]
    tags = [f"--platform=manylinux{v}_{platform.machine()}" for v in ("_2_28", "_2_27", "2014")]
    with tempfile.TemporaryDirectory() as wheels:
        for python in PYTHONS:
            options = ["--no-deps", "--only-binary=:all:", f"--python-version={python}", *tags]
            output_of(*PIP, "download", *options, "--dest", wheels, *pinned)
        for wheel in Path(wheels).iterdir():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder, [n for n in archive.namelist() if "/tests/" not in n])


def add_python(extension: Path, bundle: Path) -> None:
    site = bundle / "python"
    options = ["--no-deps", "--no-build-isolation", "--no-compile", "--target", str(site)]
    output_of(*PIP, "install", *options, REPOSITORY / "client/python")
    shutil.copy(extension, site / "tdreduce")
    unpack_wheels(["nanobind-backend", "ml_dtypes"], site)
    output_of("strip", *site.rglob("*.so"))
    unpack_wheels(["numpy"], bundle / "python-numpy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("bundle", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--harness", action="store_true", help="the host harness stands in")
    arguments = parser.parse_args()
    build, bundle = arguments.build, arguments.bundle
    if arguments.harness:
        program = build / "tests/bin/gpu_check_on_harness"
        extension = build / "tests/python_on_host/_native.abi3.so"
    else:
        program = build / "tests/bin/gpu_check"
        extension = build / "python/tdreduce/_native.abi3.so"

    for folder in ("bin", "lib", "glibc"):
        (bundle / folder).mkdir(parents=True)
    manifest = {
        "on_harness": arguments.harness,
        "glibc": os.confstr("CS_GNU_LIBC_VERSION"),
        "kernels": find_kernels(program),
    }
    (bundle / "manifest.json").write_text(json.dumps(manifest, indent=2))
    output_of("strip", "-o", bundle / "bin/gpu_check", program)
    for script in SCRIPTS:
        shutil.copy(HERE / script, bundle)
    copy_libraries([program, extension], bundle)
    add_python(extension, bundle)
    if arguments.harness:
        shutil.copy(REPOSITORY / "tests/cuda_host/python/cupy.py", bundle / "python")


if __name__ == "__main__":
    main()
