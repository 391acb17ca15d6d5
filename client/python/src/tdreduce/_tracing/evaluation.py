"""The Evaluate call, from the caller's function and inputs to the caller's objects."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.containers import Batch, Container, container_of
from .._inputs.options import EvaluateOptions, InputOptions, Ints, check_options, integers
from .._inputs.tree import Node, Tree, Withheld, key_text, read_tree
from .._pieces.courier import call_options
from .._requests.reports import read_metrics
from .._requests.results import Decoder
from .._transport.exchange import Call, Exchange
from .._transport.remote.encode import Draft
from .._transport.remote.schema import Message, message
from .graph import Graph
from .symbol import Symbol

_FLOATS = ("float16", "bfloat16", "float32", "float64")


def evaluate_call(
    fn: Callable[..., Any], inputs: Sequence[Any], options: EvaluateOptions
) -> Exchange[Any]:
    check_options(options, EvaluateOptions)
    trace = _Trace(fn, inputs, options)
    return trace.results((yield from trace.run(None)))


def gradient_call(
    fn: Callable[..., Any],
    inputs: Sequence[Any],
    argnums: Ints | None,
    cotangent: Any,
    has_aux: bool,
    options: EvaluateOptions,
) -> Exchange[tuple[Any, Any]]:
    check_options(options, EvaluateOptions, has_aux=has_aux)
    positions = range(len(inputs)) if argnums is None else integers("argnums", argnums)
    for position in positions:
        if not -len(inputs) <= position < len(inputs):
            raise InvalidArgumentError(
                f"argnums has {position}, but there are {len(inputs)} inputs"
            )

    trace = _Trace(fn, inputs, options)
    value = trace.returned
    if has_aux:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise InvalidArgumentError("with has_aux=True the function must return (value, aux)")
        value = value[0]
    backward = _backward(trace.graph, value, cotangent)
    wanted = [trace.arguments[position] for position in positions]
    varying = {
        name: form for name, form in wanted if isinstance(form, Node) or form.dtype in _FLOATS
    }
    reply = yield from trace.run({**backward, "inputs": list(varying)} if varying else None)

    decoder = _Decoder(with_elements=trace.with_elements, with_others=False)
    answers = {result.name: result.value for result in reply.gradients}
    gradients = tuple(
        decoder.value(answers[name], form) if name in varying else None for name, form in wanted
    )
    is_one = argnums is not None and not hasattr(argnums, "__iter__")
    return trace.results(reply), gradients[0] if is_one else gradients


class _Trace:
    """One run of the caller's function."""

    def __init__(self, fn: Callable[..., Any], inputs: Sequence[Any], options: EvaluateOptions):
        if not callable(fn):
            raise UnsupportedTypeError(
                f"the first argument must be a function of the inputs, not a {type(fn).__name__}"
            )
        self._options = options
        self.with_elements = not options.get("validate_only")
        self.graph = graph = Graph()
        self.arguments = [graph.argument(*pair) for pair in _read_inputs(inputs, options)]
        with graph.tracing():
            self.returned = fn(*(Symbol(graph, argument) for argument in self.arguments))

        self._outputs: dict[str, None] = {}
        _map_symbols(lambda symbol: self._outputs.setdefault(graph.own(symbol).name), self.returned)
        if not self._outputs:
            raise InvalidArgumentError(
                "the function must return a symbol, or a tuple, list or dict of them, "
                f"but there is none in the {type(self.returned).__name__} that it returned"
            )

    def run(self, backward: Mapping[str, Any] | None) -> Exchange[Message]:
        """An expression is never cut, so this is always one call."""
        fields = {"nodes": self.graph.nodes, "outputs": list(self._outputs), "backward": backward}
        request = message("EvaluateRequest")(options=call_options(self._options), **fields)
        draft = Draft(request, {"inputs": self.graph.inputs}, with_elements=self.with_elements)
        encoded = yield Call("Evaluate", draft.encode(), self._options.get("timeout"))
        reply = message("EvaluateResponse").FromString(encoded)
        yield read_metrics(reply.metrics)
        return reply

    def results(self, reply: Message) -> Any:
        """What the function returned, with a result in place of each symbol."""
        answers = {result.name: result.value for result in reply.results}

        def read(symbol: Symbol) -> Any:
            decoder = _Decoder(
                with_elements=self.with_elements, key_transform=symbol._key_transform
            )
            return decoder.value(answers[symbol._named.name], symbol._form)

        return _map_symbols(read, self.returned)


def _read_inputs(inputs: Sequence[Any], options: InputOptions) -> Iterator[tuple[Any, Tree]]:
    """`select` and `exclude` go to every dict, and `batch_size` and `names` to every plain one."""
    unused = {name for name in InputOptions.__annotations__ if options.get(name) is not None}
    for position, value in enumerate(inputs):
        own: Any = {}
        if container := container_of(type(value)):
            taken = ("select", "exclude", *(("batch_size", "names") if container.is_plain else ()))
            own = {name: options.get(name) for name in taken}
            unused.difference_update(taken)
        try:
            tree = read_tree(value, own)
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


def _backward(graph: Graph, value: Any, cotangent: Any) -> dict[str, str]:
    """The fields of a Backward message that name what is differentiated."""
    if cotangent is None:
        if not isinstance(value, Symbol):
            raise InvalidArgumentError(
                f"the function returned a {type(value).__name__}, which needs a cotangent; "
                "or return (value, aux) and give has_aux=True"
            )
        return {"output": graph.lift(value).name}
    pairs = list(_pairs(value, cotangent))
    if not pairs:
        raise InvalidArgumentError("the value to differentiate holds no symbol")
    output, cotangent = (
        side[0] if len(side) == 1 else dict(enumerate(Symbol(graph, graph.lift(x)) for x in side))
        for side in zip(*pairs, strict=True)
    )
    return {"output": graph.lift(output).name, "cotangent": graph.lift(cotangent).name}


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Decoder(Decoder):
    """Finds entries by key, since a gradient lacks some."""

    with_others: bool = True
    """Whether entries that are not tensors reappear."""

    def _entries(
        self, result: Message, like: Node, container: Container, batch: Batch
    ) -> Iterator[tuple[Hashable, Any]]:
        answers = {entry.key.encode(): entry.value for entry in result.entries}
        for key, entry in like.entries.items():
            if isinstance(entry, Withheld):
                if self.with_others:
                    yield key, entry.value
            elif key_text(key) in answers:
                yield key, self.value(answers[key_text(key)], entry)
