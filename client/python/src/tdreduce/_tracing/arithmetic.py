"""The operators and methods of a Symbol that work element by element."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.dtypes import dtype_name
from .._inputs.options import integer
from . import shape_inference
from .graph import Traced

if TYPE_CHECKING:
    from typing_extensions import Self


class Arithmetic(Traced):
    def neg(self) -> Self:
        return self._apply("neg", self)

    def abs(self) -> Self:
        return self._apply("abs", self)

    def square(self) -> Self:
        return self._apply("square", self)

    def relu(self) -> Self:
        return self._apply("relu", self)

    def sqrt(self) -> Self:
        return self._apply("sqrt", self)

    def exp(self) -> Self:
        return self._apply("exp", self)

    def log(self) -> Self:
        """The natural logarithm."""
        return self._apply("log", self)

    def log1p(self) -> Self:
        """log(1 + x), accurate near 0."""
        return self._apply("log1p", self)

    def expm1(self) -> Self:
        """exp(x) - 1, accurate near 0."""
        return self._apply("expm1", self)

    def round(self, decimals: int | None = None) -> Self:
        """To the nearest whole number, or to so many decimals. Halves go to the even side.

        With `decimals` it divides, so integers become floats as they do for `/`.
        """
        places = 0 if decimals is None else integer("decimals", decimals)
        if places == 0:
            return self._apply("round", self)
        if abs(places) > 300:
            raise InvalidArgumentError(f"decimals is {places}; expected -300 to 300")
        scale = 10.0 ** abs(places)
        if places < 0:
            return (self / scale).round() * scale
        scaled = self * scale  # If it overflows the dtype, there are no such decimals to round.
        return (scaled.round() / scale).where(scaled.isfinite(), self.detach())

    def floor(self) -> Self:
        return self._apply("floor", self)

    def ceil(self) -> Self:
        return self._apply("ceil", self)

    def sign(self) -> Self:
        """-1, 0 or 1. As in torch, it is 0 for NaN."""
        return self._apply("sign", self)

    __round__ = round
    __floor__ = floor
    __ceil__ = ceil

    def sin(self) -> Self:
        return self._apply("sin", self)

    def cos(self) -> Self:
        return self._apply("cos", self)

    def tanh(self) -> Self:
        return self._apply("tanh", self)

    def sigmoid(self) -> Self:
        return self._apply("sigmoid", self)

    def isnan(self) -> Self:
        return self._apply("isnan", self)

    def isfinite(self) -> Self:
        return self._apply("isfinite", self)

    def logical_not(self) -> Self:
        return self._apply("logical_not", self)

    def detach(self) -> Self:
        """The same values, through which no gradient flows."""
        return self._apply("detach", self)

    def add(self, other: Any) -> Self:
        return self._apply("add", self, other)

    def sub(self, other: Any) -> Self:
        return self._apply("sub", self, other)

    def mul(self, other: Any) -> Self:
        return self._apply("mul", self, other)

    def div(self, other: Any) -> Self:
        """True division. Integers give float64."""
        return self._apply("div", self, other)

    def pow(self, exponent: Any) -> Self:
        """Integers give float64."""
        return self._apply("pow", self, exponent)

    def minimum(self, other: Any) -> Self:
        return self._apply("minimum", self, other)

    def maximum(self, other: Any) -> Self:
        return self._apply("maximum", self, other)

    def eq(self, other: Any) -> Self:
        return self._apply("eq", self, other)

    def ne(self, other: Any) -> Self:
        return self._apply("ne", self, other)

    def lt(self, other: Any) -> Self:
        return self._apply("lt", self, other)

    def le(self, other: Any) -> Self:
        return self._apply("le", self, other)

    def gt(self, other: Any) -> Self:
        return self._apply("gt", self, other)

    def ge(self, other: Any) -> Self:
        return self._apply("ge", self, other)

    def logical_and(self, other: Any) -> Self:
        return self._apply("logical_and", self, other)

    def logical_or(self, other: Any) -> Self:
        return self._apply("logical_or", self, other)

    def nans_to(self, value: Any) -> Self:
        """`value` in place of each NaN. Infinities stay."""
        return self._apply("nans_to", self, value)

    def clamp(self, min: Any = None, max: Any = None) -> Self:
        """Each element held within the bounds, of which one may be None. NaN stays."""
        if min is None and max is None:
            raise InvalidArgumentError("clamp needs min, max or both")
        return self._apply("clamp", self, min, max)

    def where(self, condition: Any, other: Any) -> Self:
        """This value where the bool `condition` is true, otherwise `other`."""
        return self._apply("where", condition, self, other)

    def masked_fill(self, mask: Any, value: Any) -> Self:
        """`value` where the bool `mask` is true, otherwise this value."""
        return self._apply("where", mask, value, self)

    def value_mask(self, mask: Any, value: Any) -> Self:
        """`value` where `mask` equals `value`, otherwise this value. `mask` is not boolean."""
        return self._apply("value_mask", self, mask, value)

    ln = log
    clip = clamp
    __neg__ = neg
    __abs__ = abs
    __add__ = add
    __sub__ = sub
    __mul__ = mul
    __truediv__ = div
    __pow__ = pow
    __eq__ = eq  # type: ignore[assignment]
    __ne__ = ne  # type: ignore[assignment]
    __lt__ = lt
    __le__ = le
    __gt__ = gt
    __ge__ = ge
    __hash__ = Traced.__hash__

    def __pos__(self) -> Self:
        return self

    def __radd__(self, other: Any) -> Self:
        return self._apply("add", other, self)

    def __rsub__(self, other: Any) -> Self:
        return self._apply("sub", other, self)

    def __rmul__(self, other: Any) -> Self:
        return self._apply("mul", other, self)

    def __rtruediv__(self, other: Any) -> Self:
        return self._apply("div", other, self)

    def __rpow__(self, other: Any) -> Self:
        return self._apply("pow", other, self)

    def __invert__(self) -> Self:
        return self._on_bools("~", "logical_not", self)

    def __and__(self, other: Any) -> Self:
        return self._on_bools("&", "logical_and", self, other)

    def __or__(self, other: Any) -> Self:
        return self._on_bools("|", "logical_or", self, other)

    __rand__ = __and__
    __ror__ = __or__

    def _on_bools(self, operator: str, function: str, *operands: Any) -> Self:
        """Takes only bools, since on integers torch and NumPy would work bit by bit."""
        lifted = [self._new(self._graph.lift(operand)) for operand in operands]
        if not all(symbol._is_bool for symbol in lifted):
            raise UnsupportedTypeError(
                f"{operator} needs comparisons or bool inputs; for other values use {function}()"
            )
        return self._apply(function, *lifted)


class Casts(Traced):
    """The casts are apart, since methods named float, int and bool hide those in annotations."""

    def to(self, dtype: Any) -> Self:
        """Converts to a dtype in any library's spelling."""
        name, value = dtype_name(dtype), self._graph.lift(self)
        cast = {"input": value.name, "dtype": name}
        return self._new(
            self._graph.add("to", lambda: shape_inference.retyped(value.form, name), cast=cast)
        )

    def half(self) -> Self:
        return self.to("float16")

    def bfloat16(self) -> Self:
        return self.to("bfloat16")

    def float(self) -> Self:
        return self.to("float32")

    def double(self) -> Self:
        return self.to("float64")

    def int(self) -> Self:
        return self.to("int32")

    def long(self) -> Self:
        return self.to("int64")

    def bool(self) -> Self:
        return self.to("bool")
