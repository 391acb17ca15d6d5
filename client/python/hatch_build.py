"""Runs generate.py when the thin wheel or its sdist is built."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SchemaHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root)
        if (package / "PKG-INFO").exists():
            return  # An unpacked sdist has neither source, but holds what was built from them.
        generate = (sys.executable, package / "generate.py", package / "src/tdreduce")
        subprocess.run([*generate, sys.executable, "-m", "grpc_tools.protoc"], check=True)
