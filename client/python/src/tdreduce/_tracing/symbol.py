"""Symbol, with its methods for shapes and dicts, and its answers to what cannot be traced."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from .._errors import InvalidArgumentError, UnsupportedTypeError
from .._inputs.options import Ints, integer, integers
from .._inputs.selection import key_text
from .._inputs.tree import Node, Withheld
from . import shape_inference
from .arithmetic import Arithmetic, Casts
from .graph import Named
from .reductions import Reductions

# The method for each ufunc. NumPy also calls these for `array + symbol`.
_UFUNCS = {
    **{name: name for name in ("square", "sqrt", "exp", "log", "sin", "cos", "tanh", "add")},
    **{name: name for name in ("isnan", "isfinite", "minimum", "maximum", "matmul")},
    **{name: name for name in ("logical_not", "logical_and", "logical_or")},
    **{name: name for name in ("log1p", "expm1", "floor", "ceil", "sign")},
    "rint": "round",
    "negative": "neg",
    "absolute": "abs",
    "subtract": "sub",
    "multiply": "mul",
    "power": "pow",
    "divide": "div",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "invert": "__invert__",
    "bitwise_and": "__and__",
    "bitwise_or": "__or__",
}
_NO_ELEMENTS = "a symbol has no elements while the function is traced"


class Symbol(Arithmetic, Reductions, Casts):
    """A tensor or a dict of tensors within a function given to `evaluate` or `value_and_grad`.

    It has a shape but no elements. Methods have torch's names and apply to each leaf of a dict.
    Their operands may be symbols, Python's numbers, or any data that the client takes.
    """

    def __repr__(self) -> str:
        form = self._form
        what = f"keys={list(form.entries)}" if isinstance(form, Node) else f"shape={form.shape}"
        return f"Symbol({self._named.name!r}, {what})"

    @property
    def shape(self) -> tuple[int, ...]:
        """For a dict, its batch size."""
        return self._form.batch.size if isinstance(self._form, Node) else self._form.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def size(self, dim: int | None = None) -> Any:
        """`shape`, or its size on one dim."""
        if dim is None:
            return self.shape
        return self.shape[shape_inference.wrap_dim(integer("dim", dim), self.ndim)]

    def numel(self) -> int:
        return math.prod(self.shape)

    def reshape(self, *shape: Ints) -> Symbol:
        """The same elements in another shape, in which one size may be -1."""
        name, form = self._graph.lift(self)
        new = sizes(shape)
        fields = {"input": name, "shape": new}
        return self._new(
            self._graph.add("reshape", lambda: shape_inference.reshaped(form, new), reshape=fields)
        )

    view = reshape

    def unsqueeze(self, dim: int) -> Symbol:
        """Inserts a dim of size 1."""
        name, form = self._graph.lift(self)
        place = integer("dim", dim)
        fields = {"input": name, "dim": place}
        return self._new(
            self._graph.add(
                "unsqueeze", lambda: shape_inference.unsqueezed(form, place), unsqueeze=fields
            )
        )

    def transpose(self, *dims: Ints) -> Symbol:
        """Swaps two dims, as in torch. Given a list of all dims or none, it is NumPy's `transpose`.

        So for a matrix `transpose(0, 1)` swaps, and `transpose((0, 1))` does not.
        """
        if len(dims) != 2:
            return self.permute(*dims) if dims else self.T
        first, second = integers("dims", dims)
        rank = None if isinstance(self._form, Node) else max(self.ndim, 1)
        if rank is not None:
            first, second = (shape_inference.wrap_dim(dim, rank) for dim in (first, second))
        return self if first == second else self.movedim((first, second), (second, first))

    def swapaxes(self, axis0: int, axis1: int) -> Symbol:
        return self.transpose(axis0, axis1)

    def permute(self, *dims: Ints) -> Symbol:
        """The dims in this order. For a dict they are its leaves' first dims."""
        order = integers("dims", dims[0] if len(dims) == 1 else dims)
        if not isinstance(self._form, Node) and len(order) != self.ndim:
            raise InvalidArgumentError(
                f"{list(order)} is no order of the dims of {list(self.shape)}"
            )
        return self.movedim(
            [shape_inference.wrap_dim(dim, len(order)) for dim in order], range(len(order))
        )

    def movedim(self, source: Ints, destination: Ints) -> Symbol:
        """Moves dims to new places. The others keep their order."""
        name, form = self._graph.lift(self)
        old, new = integers("source", source), integers("destination", destination)
        fields = {"input": name, "source": old, "destination": new}
        return self._new(
            self._graph.add(
                "transpose", lambda: shape_inference.transposed(form, old, new), transpose=fields
            )
        )

    @property
    def T(self) -> Symbol:
        """A tensor with its dims in reverse order."""
        return self.permute(range(len(self._tensor_shape("T")))[::-1])

    @property
    def mT(self) -> Symbol:
        """With the last two dims swapped."""
        return self.movedim(-1, -2)

    def squeeze(self, dim: Ints | None = None) -> Symbol:
        """A tensor without its dims of size 1, or without those among `dim`."""
        shape = self._tensor_shape("squeeze")
        dims = range(len(shape)) if dim is None else integers("dim", dim)
        gone = {shape_inference.wrap_dim(each, max(len(shape), 1)) for each in dims}
        return self.reshape([size for at, size in enumerate(shape) if size != 1 or at not in gone])

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Symbol:
        """A tensor with the dims from `start_dim` to `end_dim` made one."""
        shape = self._tensor_shape("flatten")
        first = shape_inference.wrap_dim(integer("start_dim", start_dim), max(len(shape), 1))
        end = shape_inference.wrap_dim(integer("end_dim", end_dim), max(len(shape), 1)) + 1
        if end <= first:
            raise InvalidArgumentError(f"start_dim {start_dim} comes after end_dim {end_dim}")
        return self.reshape(*shape[:first], math.prod(shape[first:end]), *shape[end:])

    def expand(self, *shape: Ints) -> Symbol:
        """A tensor repeated along its dims of size 1 and new leading dims. -1 keeps a size."""
        _, own = self._graph.lift_tensor("the input of expand", self)
        wanted = sizes(shape)
        padded = (-1,) * (len(wanted) - self.ndim) + own.shape
        new = tuple(old if size == -1 else size for size, old in zip(wanted, padded, strict=False))
        if shape_inference.broadcast([own.shape, new]) != new:
            raise InvalidArgumentError(f"the shape {list(own.shape)} cannot grow to {list(wanted)}")
        everywhere = self._new(self._graph.create("ones", new, "bool"))
        name = self.where(everywhere, self)._named.name
        return self._new(Named(name, shape_inference.computed([own], new, own.dtype)))

    def gather(self, dim: int, index: Any) -> Symbol:
        """`torch.gather`. An index with fewer dims is repeated along the rest: 1-D picks rows."""
        name, form = self._graph.lift(self)
        index_name, positions = self._graph.lift_tensor("index", index)
        fields = {"input": name, "dim": integer("dim", dim), "index": index_name}
        return self._new(
            self._graph.add(
                "gather", lambda: shape_inference.gathered(form, positions.shape), gather=fields
            )
        )

    def matmul(self, other: Any) -> Symbol:
        """`torch.matmul`, as the sum of an elementwise product. It suits small matrices."""
        right = self._new(self._graph.lift(other))
        a, b = self._tensor_shape("@"), right._tensor_shape("@")
        if not a or not b or a[-1] != b[-min(len(b), 2)]:
            raise InvalidArgumentError(f"@ cannot multiply the shapes {list(a)} and {list(b)}")
        if len(b) == 1:
            return (self * right).sum(-1)
        return (self.unsqueeze(-1) * (right.unsqueeze(-3) if len(a) > 1 else right)).sum(-2)

    __matmul__ = matmul

    def __rmatmul__(self, other: Any) -> Symbol:
        return self._new(self._graph.lift(other)).matmul(self)

    def __getitem__(self, key: Any) -> Any:
        """An entry of a dict, by a key or a tuple of keys; or new dims of a tensor, by None."""
        path = key if isinstance(key, tuple) else (key,)
        if not isinstance(self._form, Node):
            return self._with_new_dims(path)
        if isinstance(self._form.source, tuple) and isinstance(key, int):
            names = tuple(self._form.entries)
            path = (names[key],) if -len(names) <= key < len(names) else path
        name, form = self._graph.lift(self)
        entry: Any = form
        for part in path:
            entries = entry.entries if isinstance(entry, Node) else {}
            if not isinstance(part, Hashable) or part not in entries:
                keys = list(entries)[:10]
                raise InvalidArgumentError(f"there is no key {key!r}; expected one of {keys}")
            entry = entries[part]
        if isinstance(entry, Withheld):
            return entry.value
        fields = {"input": name, "keys": [key_text(part) for part in path]}
        return self._new(self._graph.add("get_item", lambda: entry, get_item=fields))

    def keys(self) -> list[Any]:
        if not isinstance(self._form, Node):
            raise UnsupportedTypeError(f"{self!r} is a tensor, which has no keys")
        return list(self._form.entries)

    def values(self) -> list[Any]:
        return [self[key,] for key in self.keys()]

    def items(self) -> list[tuple[Any, Any]]:
        return list(zip(self.keys(), self.values(), strict=True))

    def __contains__(self, key: object) -> bool:
        return key in self.keys()

    def __iter__(self) -> Iterator[Any]:
        """The keys of a dict, or the fields of a namedtuple."""
        form = self._form
        if not isinstance(form, Node) or not form.container.is_plain:
            raise UnsupportedTypeError("a loop cannot take a symbol's rows; reduce or gather them")
        return iter(self.values() if isinstance(form.source, tuple) else self.keys())

    def __len__(self) -> int:
        if isinstance(self._form, Node) and self._form.container.is_plain:
            return len(self._form.entries)
        if not self.shape:
            raise UnsupportedTypeError("a symbol without dims has no len(); use numel()")
        return self.shape[0]

    def _tensor_shape(self, op: str) -> tuple[int, ...]:
        return self._graph.lift_tensor(f"an operand of {op}", self)[1].shape

    def _with_new_dims(self, path: tuple[Any, ...]) -> Symbol:
        kept = [part for part in path if part is not None and part is not ...]
        rest = self.ndim - len(kept)
        whole = all(isinstance(part, slice) and part == slice(None) for part in kept)
        if not whole or rest < 0 or sum(part is ... for part in path) > 1:
            raise UnsupportedTypeError(
                f"a symbol of shape {list(self.shape)} takes only None, ... and a : for each dim "
                "as indices; use gather() to pick elements, or mask= to leave some out"
            )
        result, place = self, 0
        for part in path:
            if part is None:
                result = result.unsqueeze(place)
            place += rest if part is ... else 1
        return result

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if "out" in options:
            raise UnsupportedTypeError("an array cannot hold a symbol; write a = a + b, not a += b")
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            raise _foreign(f"numpy.{ufunc.__name__}")
        name = _UFUNCS[ufunc.__name__]
        if name == "matmul" or name.startswith("__"):  # Neither is an elementwise function.
            return getattr(self._new(self._graph.lift(operands[0])), name)(*operands[1:])
        return self._apply(name, *operands)

    def __array_function__(self, function: Any, *_: Any) -> NoReturn:
        raise _foreign(f"numpy.{function.__name__}")

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        # Within `tensor * symbol`, a TypeError makes Python turn to the symbol's own operator.
        raise _foreign(f"torch's {function.__name__}")

    def __bool__(self) -> NoReturn:
        raise UnsupportedTypeError(
            f"{_NO_ELEMENTS}, so it is neither true nor false; use tdreduce.where() for if, "
            "& | ~ for and, or and not, and the methods minimum() and maximum() for min and max"
        )

    def __float__(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedTypeError(
            f"{_NO_ELEMENTS}; use its own methods, such as exp() or float(), or return it"
        )

    __int__ = __index__ = __array__ = __float__

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise UnsupportedTypeError(
            "a symbol cannot be changed; use where() or scatter_reduce(), or build a new dict"
        )

    def __floordiv__(self, other: Any) -> NoReturn:
        raise UnsupportedTypeError("symbols have no // or %; use (x / y).floor()")

    __rfloordiv__ = __mod__ = __rmod__ = __floordiv__

    def __xor__(self, other: Any) -> NoReturn:
        raise UnsupportedTypeError("symbols have no ^; for bools use !=")

    __rxor__ = __xor__

    if not TYPE_CHECKING:  # A type checker would take every name to be valid.

        def __getattr__(self, name):
            """The fields of a namedtuple or a tensorclass, unless a method has the name."""
            if name.startswith("_"):
                raise AttributeError(name)
            if isinstance(self._form, Node) and name in self._form.entries:
                return self[name]
            raise AttributeError(
                f"a symbol has no {name!r}; compose it from the methods in help(tdreduce.Symbol), "
                "or apply it to the data before the call or to the result after it"
            )


def sizes(given: tuple[Ints, ...]) -> tuple[int, ...]:
    """A shape that is written as one sequence or as several arguments."""
    return integers("shape", given[0] if len(given) == 1 else given)


def _foreign(function: str) -> UnsupportedTypeError:
    return UnsupportedTypeError(
        f"{function} cannot be traced; use the symbol's own methods, such as x.sum(), "
        "or tdreduce.where() and tdreduce.zeros_like()"
    )
