"""From the caller's function and inputs to a request, and from the reply to its results."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.containers import MAPPING, Batch, container_of
from .._inputs.dtypes import FLOATS
from .._inputs.files import Files
from .._inputs.opening import open_path
from .._inputs.options import (
    EvaluateOptions,
    InputOptions,
    Ints,
    check_flags,
    check_options,
    integers,
)
from .._inputs.per_leaf import check_broadcast_dims
from .._inputs.tree import Node, Tree, read_tree
from .._requests.plain import Backward, EvaluateRequest, Reply
from .._requests.results import ResultBuilder
from .graph import Graph
from .symbol import Symbol


class Trace:
    """One run of the caller's function."""

    def __init__(self, fn: Callable[..., Any], inputs: Sequence[Any], options: EvaluateOptions):
        check_options(options, EvaluateOptions)
        if not callable(fn):
            raise UnsupportedTypeError(
                f"the first argument must be a function of the inputs, not a {type(fn).__name__}"
            )
        self._with_elements = not options.get("validate_only")
        self._graph = graph = Graph()
        self._arguments = [graph.argument(*pair) for pair in _read_inputs(inputs, options)]
        with graph.tracing():
            self._returned = fn(*(Symbol(graph, argument) for argument in self._arguments))

        outputs: dict[str, None] = {}
        _map_symbols(lambda symbol: outputs.setdefault(graph.own(symbol).name), self._returned)
        if not outputs:
            raise InvalidArgumentError(
                "the function must return a symbol, or a tuple, list or dict of them, "
                f"but there is none in the {type(self._returned).__name__} that it returned"
            )
        check_broadcast_dims(graph.inputs)
        self.request = EvaluateRequest(graph.inputs, graph.nodes, list(outputs))

    def read(self, reply: Reply) -> Any:
        """What the function returned, with a result in place of each symbol."""

        def build(symbol: Symbol) -> Any:
            builder = ResultBuilder(
                with_elements=self._with_elements, key_transform=symbol._key_transform
            )
            return builder.build(reply.results[symbol._named.name], symbol._form)

        return _map_symbols(build, self._returned)


class GradientTrace(Trace):
    """A Trace that also asks for gradients. The arguments are those of `Client.value_and_grad`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        options: EvaluateOptions,
        argnums: Ints | None,
        cotangent: Any,
        has_aux: bool,
    ) -> None:
        check_flags(has_aux=has_aux)
        positions = range(len(inputs)) if argnums is None else integers("argnums", argnums)
        for position in positions:
            if not -len(inputs) <= position < len(inputs):
                raise InvalidArgumentError(
                    f"argnums has {position}, but there are {len(inputs)} inputs"
                )
        self._is_one = argnums is not None and not hasattr(argnums, "__iter__")

        super().__init__(fn, inputs, options)
        value = self._returned
        if has_aux:
            if not isinstance(value, tuple | list) or len(value) != 2:
                raise InvalidArgumentError(
                    "with has_aux=True the function must return (value, aux)"
                )
            value = value[0]
        output, seed = _differentiated(self._graph, value, cotangent)
        self._wanted = [self._arguments[position] for position in positions]
        varying = {
            name: None
            for name, form in self._wanted
            if isinstance(form, Node) or form.dtype in FLOATS
        }
        if varying:
            self.request.backward = Backward(output, list(varying), seed)

    def read(self, reply: Reply) -> tuple[Any, Any]:
        builder = ResultBuilder(with_elements=self._with_elements, with_withheld=False)
        gradients = tuple(
            builder.build(reply.gradients[name], form) if name in reply.gradients else None
            for name, form in self._wanted
        )
        return super().read(reply), gradients[0] if self._is_one else gradients


def _read_inputs(inputs: Sequence[Any], options: InputOptions) -> Iterator[tuple[Any, Tree]]:
    """`select` and `exclude` go to every dict, and `batch_size` and `names` to every plain one."""
    unused = {name for name in InputOptions.__annotations__ if options.get(name) is not None}
    for position, value in enumerate(inputs):
        own: Any = {}
        opened = open_path(value)
        if container := MAPPING if type(opened) is Files else container_of(type(opened)):
            taken = ("select", "exclude", *(("batch_size", "names") if container.is_plain else ()))
            own = {name: options.get(name) for name in taken}
            unused.difference_update(taken)
        try:
            tree = read_tree(opened, own)
        except InvalidArgumentError as error:
            raise type(error)(f"input {position}: {error}") from None
        yield value, tree
    for name in sorted(unused):
        raise InvalidArgumentError(f"{name} applies to none of the inputs")


def _parts(value: Any) -> Mapping[Hashable, Any] | None:
    """The items of a dict, a tuple or a list, in which a function may return symbols."""
    container = container_of(type(value))
    if container and container.is_plain:
        return container.entries(value)
    return dict(enumerate(value)) if isinstance(value, tuple | list) else None


def _map_symbols(function: Callable[[Symbol], Any], value: Any) -> Any:
    if isinstance(value, Symbol):
        return function(value)
    if (parts := _parts(value)) is None:
        return value
    mapped = {key: _map_symbols(function, part) for key, part in parts.items()}
    if container := container_of(type(value)):
        return container.build(mapped, Batch(), value)
    return type(value)(mapped.values())


def _differentiated(graph: Graph, value: Any, cotangent: Any) -> tuple[str, str | None]:
    """The names of the output and of its cotangent."""
    if cotangent is None:
        if not isinstance(value, Symbol):
            raise InvalidArgumentError(
                f"the function returned a {type(value).__name__}, which needs a cotangent; "
                "or return (value, aux) and give has_aux=True"
            )
        return graph.lift(value).name, None
    pairs = list(_pairs(value, cotangent))
    if not pairs:
        raise InvalidArgumentError("the value to differentiate holds no symbol")
    output, cotangent = (
        side[0] if len(side) == 1 else dict(enumerate(Symbol(graph, graph.lift(x)) for x in side))
        for side in zip(*pairs, strict=True)
    )
    return graph.lift(output).name, graph.lift(cotangent).name


def _pairs(value: Any, cotangent: Any) -> Iterator[tuple[Symbol, Any]]:
    """Each symbol with its cotangent. One whose cotangent is None is not differentiated."""
    if cotangent is None:
        return
    if isinstance(value, Symbol):
        yield value, cotangent
    elif (parts := _parts(value)) is not None:
        given = _parts(cotangent)
        if given is None or given.keys() != parts.keys():
            raise InvalidArgumentError(
                f"the cotangent must have the items of the {type(value).__name__} that the "
                f"function returned: {list(parts)}"
            )
        for key, part in parts.items():
            yield from _pairs(part, given[key])
