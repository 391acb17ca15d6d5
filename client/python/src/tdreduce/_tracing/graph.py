"""The inputs and nodes that a function gives rise to while it is traced."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidArgumentError
from .._inputs.containers import MAPPING, Batch, container_of
from .._inputs.options import integer
from .._inputs.selection import key_text
from .._inputs.tree import Leaf, Node, Tree, Withheld, leaves, read_tree
from .._requests.plain import GraphNode
from .._requests.withheld import refuse_unbatched
from . import shape_inference

if TYPE_CHECKING:
    from typing_extensions import Self

_PREDICATES = (
    *("isnan", "isfinite", "logical_not", "logical_and", "logical_or"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
)
_PACKAGE = __name__.partition(".")[0]
_CURRENT: contextvars.ContextVar[Graph] = contextvars.ContextVar("graph")


class Named(NamedTuple):
    """An input or a node."""

    name: str
    form: Tree


class Traced:
    """What all methods of a Symbol build on."""

    def __init__(self, graph: Graph, named: Named, rename: Callable[[Any], Any] | None = None):
        self._graph = graph
        self._named = named
        self._key_transform = rename if isinstance(named.form, Node) else None

    @property
    def _form(self) -> Tree:
        return self._named.form

    @property
    def _is_bool(self) -> bool:
        """Whether all leaves are known to be bools. A dtype that only the engine knows is not."""
        return all(leaf.dtype == "bool" for leaf in leaves(self._form))

    def _new(self, named: Named) -> Self:
        return type(self)(self._graph, named)

    def _apply(self, function: str, *operands: Any) -> Self:
        return self._new(self._graph.apply(function, operands))


class Graph:
    def __init__(self) -> None:
        self.inputs = Node(MAPPING, None, Batch(), {})
        self.nodes: list[GraphNode] = []
        self._arguments: dict[int, Named] = {}
        # By the id of an object, which is held so that no other takes the id.
        self._constants: dict[int, tuple[Any, Named]] = {}
        # A tensor that is made from nothing is of the arguments' kind.
        self._kind = shape_inference.computed((), ())

    @staticmethod
    def current(caller: str) -> Graph:
        if graph := _CURRENT.get(None):
            return graph
        raise InvalidArgumentError(
            f"{caller} works only within a function given to evaluate or value_and_grad"
        )

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def argument(self, value: Any, tree: Tree) -> Named:
        named = self._input(f"input_{len(self.inputs.entries)}", tree)
        if isinstance(tree, Leaf):
            self._arguments[id(value)] = named
        earlier = [] if self._kind.tensor is None else [self._kind]
        self._kind = shape_inference.computed([*earlier, *leaves(tree)], ())
        return named

    def own(self, symbol: Traced) -> Named:
        """The symbol's input or node. It refuses a symbol from another call."""
        if symbol._graph is not self or _CURRENT.get(self) is not self:
            raise InvalidArgumentError(
                f"the symbol {symbol._named.name!r} belongs to another call; "
                "return it from that call's function, and pass the result on"
            )
        return symbol._named

    def lift(self, value: Any) -> Named:
        """Names a symbol, a dict that holds some, or data, which is sent only once."""
        if isinstance(value, Traced):
            if value._key_transform is not None:
                raise InvalidArgumentError(
                    "key_transform renames what comes back, so its result can only be returned"
                )
            return self.own(value)
        if _holds_symbols(value):
            return self._make_dict(value)
        if id(value) not in self._constants:
            self._constants[id(value)] = value, self._constant(value)
        return self._constants[id(value)][1]

    def lift_tensor(self, role: str, value: Any) -> tuple[str, Leaf]:
        name, form = self.lift(value)
        if not isinstance(form, Leaf):
            raise InvalidArgumentError(f"{role} must be one tensor, not a dict")
        return name, form

    def add(self, op: str, form: Callable[[], Tree], **kind: Any) -> Named:
        """Adds a node of the given kind, named after `op` and the line that asked for it."""
        name = f"{op}_{len(self.nodes)}{_call_site()}"
        try:
            named = Named(name, form())
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f'node "{name}": {error}') from None
        ((field, fields),) = kind.items()
        self.nodes.append(GraphNode(name, field, fields))
        return named

    def apply(self, function: str, operands: Sequence[Any]) -> Named:
        fields: list[dict[str, Any]] = []
        values: list[Tree] = []
        for operand in operands:
            if operand is None and function == "clamp":
                fields.append({})
            elif scalar := _scalar(operand):
                fields.append(scalar)
            else:
                name, form = self.lift(operand)
                fields.append({"name": name})
                values.append(form)
        dtype = "bool" if function in _PREDICATES else ""
        return self.add(
            function,
            lambda: shape_inference.elementwise(values or [self._kind], dtype),
            elementwise={"function": function, "operands": fields},
        )

    def create(
        self, fill: str, model: shape_inference.Shape | Named, dtype: str | None, **fields: Any
    ) -> Named:
        """A constructor of the given shape, or like the given value."""

        def form() -> Tree:
            if isinstance(model, Named):
                return shape_inference.retyped(model.form, dtype)
            if min(model, default=0) < 0:
                raise InvalidArgumentError(f"the shape {list(model)} has a negative size")
            return shape_inference.computed([self._kind], model, dtype or "")

        fields |= {"like": model.name} if isinstance(model, Named) else {"shape": model}
        fields |= {"fill": fill, "dtype": dtype}
        return self.add(fill, form, create=fields)

    def _input(self, name: str, tree: Tree) -> Named:
        refuse_unbatched(tree, "part of a dict in an expression")
        self.inputs.entries[name] = tree
        return Named(name, tree)

    def _constant(self, value: Any) -> Named:
        # An argument that the function also has as plain data is not sent twice. Used that way it
        # is a constant, so no gradient flows through it.
        if argument := self._arguments.get(id(value)):
            detach = {"function": "detach", "operands": [{"name": argument.name}]}
            return self.add("detach", lambda: argument.form, elementwise=detach)
        return self._input(f"constant_{len(self._constants)}{_call_site()}", read_tree(value, {}))

    def _make_dict(self, source: Any) -> Named:
        container = container_of(type(source)) or MAPPING
        entries: dict[Hashable, Tree | Withheld] = {}
        names = {}
        for key, value in container.entries(source).items():
            if _holds_symbols(value) or any(leaves(read_tree({key: value}, {}))):
                names[key_text(key)], entries[key] = self.lift(value)
            else:
                entries[key] = Withheld(value)
        return self.add(
            "dict",
            lambda: Node(container, source, Batch(), entries),
            make_dict={"keys": list(names), "values": list(names.values())},
        )


def _holds_symbols(value: Any) -> bool:
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, Traced):
            return True
        container = container_of(type(item))
        if container and container.is_plain and id(item) not in seen:
            seen.add(id(item))
            pending += container.entries(item).values()
    return False


def _scalar(value: Any) -> dict[str, Any] | None:
    """A Python number as an operand without a dtype. None for all else, np.float64 included."""
    if hasattr(type(value), "dtype"):
        return None
    if isinstance(value, bool):
        return {"bool_value": value}
    if isinstance(value, int):
        return {"int_value": integer("an integer scalar", value)}
    return {"float_value": value} if isinstance(value, float) else None


def _call_site() -> str:
    """The innermost line outside this package, short enough for the server to quote it whole."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame = frame.f_back
    if frame is None:
        return ""
    file = key_text(PurePath(frame.f_code.co_filename).name)
    return f" at {file[-30:]}:{frame.f_lineno}"
