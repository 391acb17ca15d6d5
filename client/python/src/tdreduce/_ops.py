"""The engine's table of ops, which the package's build copies from engine/include/tdreduce/op.h."""

import json
from importlib import resources
from typing import Literal, NamedTuple


class Op(NamedTuple):
    """One op's row. `OpInfo` in that header explains each field."""

    name: str
    kind: Literal["mergeable", "wide", "selection", "normalization", "scan"]
    result: Literal[
        "float", "total", "element", "quantile", "position", "count", "frequency", "edge", "bool"
    ]
    options: frozenset[str]
    nan_alias: str
    alias: str

    def merges(self, *, approx: bool) -> bool:
        """Whether results for parts of the data can be merged into the result for all of it."""
        return self.kind in ("mergeable", "wide") or (approx and "approx" in self.options)

    @property
    def gives_matrices(self) -> bool:
        """Whether the last dim, if it is kept, holds variables and comes twice in the result."""
        return self.name in ("cov", "corrcoef")

    @property
    def keeps_shape(self) -> bool:
        """Whether the result has one element for each of the input's."""
        return self.kind in ("normalization", "scan")

    @property
    def gives_values(self) -> bool:
        """Whether the result is a value of the data's kind, and not a position, count or bool."""
        return self.result not in ("position", "count", "bool")

    @property
    def ignores_repeats(self) -> bool:
        """Whether the result could never pass for a weighted one."""
        return self.result == "element" or not self.gives_values


OPS = {
    row["name"]: Op(**{**row, "options": frozenset(row["options"])})
    for row in json.loads(resources.files("tdreduce").joinpath("_ops.json").read_bytes())
}


def takers(option: str) -> tuple[str, ...]:
    """The names of the ops that take an option, such as "weights" or "correction"."""
    return tuple(op.name for op in OPS.values() if option in op.options)
