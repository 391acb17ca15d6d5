"""The methods of both clients that trace a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._inputs.options import EvaluateOptions, Ints
from .._tracing.evaluation import GradientTrace, Trace
from .._transport.exchange import Exchange
from .operation import operation
from .session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ExpressionOperations(Session):
    @operation
    def evaluate(
        self, fn: Callable[..., Any], /, *inputs: Any, **options: Unpack[EvaluateOptions]
    ) -> Exchange[Any]:
        """`fn(*inputs)`, computed by the server in one call, for inputs of any size.

        `fn` runs once, here, with a `Symbol` for each input, and returns a symbol or a tuple, list
        or dict of them. Other data that it uses is sent along. `select` and `exclude` apply to
        every dict among the inputs, and `batch_size` and `names` to every plain one.
        """
        trace = Trace(fn, inputs, options)
        with self._call(options) as call:
            return trace.read((yield from call.compute(trace.request)))

    @operation
    def value_and_grad(
        self,
        fn: Callable[..., Any],
        /,
        *inputs: Any,
        argnums: Ints | None = None,
        cotangent: Any = None,
        has_aux: bool = False,
        **options: Unpack[EvaluateOptions],
    ) -> Exchange[tuple[Any, Any]]:
        """What `evaluate` gives, and a tuple of its gradients by each input.

        An integer or bool input has the gradient None, and a dict's gradient has only its floats.

        argnums: The positions of the inputs to differentiate by. One integer gives that gradient
            alone, without a tuple.
        cotangent: Laid out like the value. The gradient is then that of sum(value * cotangent).
            It is needed unless the value is one tensor of one element.
        has_aux: `fn` returns (value, aux). Both come back, and only the first is differentiated.
        """
        trace = GradientTrace(fn, inputs, options, argnums, cotangent, has_aux)
        with self._call(options) as call:
            return trace.read((yield from call.compute(trace.request)))
