"""The package's imports run one way, and its front end needs neither grpcio nor protobuf."""

import ast
import graphlib
import importlib.util
import sys
from pathlib import Path

import pytest

import tdreduce

PACKAGE = Path(tdreduce.__file__).parent
# Each may import those before it.
LAYERS = [
    "_errors",
    "_native",
    "_extension",
    "_ops",
    "_inputs",
    "_requests",
    "_tracing",
    "_transport",
    "_dask",
    "_api",
]


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {name_of(path): path for glob in ("*.py", "*.pyi") for path in PACKAGE.rglob(glob)}


def imports_of(module):
    """The modules that it imports anywhere, in a function and under TYPE_CHECKING too."""
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in MODULES else source


def test_no_modules_form_a_cycle():
    graph = {module: set(imports_of(module)) & MODULES.keys() for module in MODULES}
    assert "tdreduce._dask" in graph["tdreduce._api.call"]  # That import is within a function.
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    assert {module.split(".")[1] for module in MODULES if "." in module} == set(LAYERS)
    own = [module for module in MODULES if f"{module}.".startswith(f"tdreduce.{layer}.")]
    used = {name.split(".")[1] for each in own for name in imports_of(each) if name in MODULES}
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_only_the_remote_transport_imports_grpcio_or_protobuf():
    users = {
        module
        for module in MODULES
        if any(name.split(".")[0] in ("grpc", "google") for name in imports_of(module))
    }
    assert {module.rpartition(".")[0] for module in users} == {"tdreduce._transport.remote"}


WITHOUT_GRPC = """
import sys
sys.modules["grpc"] = sys.modules["google"] = None
import dask.array, numpy as np, tdreduce, tdreduce._dask

class Built(Exception):
    pass

class Transport:
    def compute(self, request, settings):
        raise Built(request)
    stream = compute

client = tdreduce.Client._of(Transport())
x = np.ones((2, 3))
for call in (
    lambda: client.quantile({"x": x}, [0.5], dim=0, mask=x > 0),
    lambda: client.segment_reduce(x, [0, 1], "mean"),
    lambda: client.scatter_reduce(x, 0, [[0, 1, 0]], x),
    lambda: client.value_and_grad(lambda t: (t - t.mean()).square().sum(), x),
    lambda: client.stream([x], ["var"]),
):
    try:
        call()
    except Built as built:
        print(type(built.args[0]).__name__)
"""


def test_requests_are_built_without_them(run):
    kinds = ["Reduce", "Reduce", "Scatter", "Evaluate", "Stream"]
    assert run(sys.executable, "-c", WITHOUT_GRPC).split() == [f"{kind}Request" for kind in kinds]
