"""Builds what the package shares with the server: proto/ as a descriptor set, and the op table."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROW = re.compile(
    r'\{Op::\w+, +"(?P<name>\w+)", +(?P<kind>\w+), +(?P<result>\w+), +\{(?P<options>[\w, ]*)\}'
    r'(?:, "(?P<nan_alias>\w*)")?(?:, "(?P<alias>\w*)")?\},'
)


def snake_case(constant: str) -> str:
    """Such as "fill_value" for kFillValue."""
    return "_".join(re.findall("[A-Z][a-z]*", constant)).lower()


def read_row(line: str) -> dict[str, Any]:
    match = ROW.fullmatch(line)
    if match is None:
        raise ValueError(f"this row of the op table is not written like the others: {line}")
    return match.groupdict(default="") | {
        "kind": snake_case(match["kind"]),
        "result": snake_case(match["result"]),
        "options": [snake_case(option) for option in re.findall(r"\w+", match["options"])],
    }


class SchemaHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root)
        if (package / "PKG-INFO").exists():
            return  # An unpacked sdist has neither source, but holds what was built from them.
        repository = package.parents[1]
        schema = package / "src/tdreduce/_transport/remote/schema.binpb"
        subprocess.run(
            [
                *(sys.executable, "-m", "grpc_tools.protoc"),
                f"--proto_path={repository / 'proto'}",
                f"--descriptor_set_out={schema}",
                "--include_imports",
                "tdreduce/v1/service.proto",
            ],
            check=True,
        )
        header = (repository / "engine/include/tdreduce/op.h").read_text(encoding="utf-8")
        rows = [read_row(line) for line in re.findall(r"^ *(\{Op::.*)$", header, re.MULTILINE)]
        (package / "src/tdreduce/_ops.json").write_text(json.dumps(rows), encoding="utf-8")
