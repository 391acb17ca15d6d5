"""Compiles proto/ into the descriptor set that the package loads."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SchemaHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root)
        if (package / "PKG-INFO").exists():
            return  # An unpacked sdist has no proto/, but holds the descriptor set.
        schema = package / "src/tdreduce/_transport/remote/schema.binpb"
        subprocess.run(
            [
                *(sys.executable, "-m", "grpc_tools.protoc"),
                f"--proto_path={package.parents[1] / 'proto'}",
                f"--descriptor_set_out={schema}",
                "--include_imports",
                "tdreduce/v1/service.proto",
            ],
            check=True,
        )
