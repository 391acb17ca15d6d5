"""Builds what the package shares with the server: proto/ as a descriptor set, and the op table.

python generate.py PACKAGE_FOLDER PROTOC_COMMAND...
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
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


def write_schema(path: Path, protoc: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    options = [f"--proto_path={REPOSITORY / 'proto'}", f"--descriptor_set_out={path}"]
    subprocess.run(
        [*protoc, *options, "--include_imports", "tdreduce/v1/service.proto"], check=True
    )


def write_ops(path: Path) -> None:
    header = (REPOSITORY / "engine/include/tdreduce/op.h").read_text(encoding="utf-8")
    rows = [read_row(line) for line in re.findall(r"^ *(\{Op::.*)$", header, re.MULTILINE)]
    path.write_text(json.dumps(rows), encoding="utf-8")


if __name__ == "__main__":
    write_schema(Path(sys.argv[1], "_transport/remote/schema.binpb"), sys.argv[2:])
    write_ops(Path(sys.argv[1], "_ops.json"))
