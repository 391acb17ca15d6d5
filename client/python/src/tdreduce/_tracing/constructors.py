"""The functions that make symbols, for use within a traced function.

A dtype may be in any library's spelling. It is float32 by default, or that of `like`. Random
elements depend only on `seed` and their position; without a seed each call draws a new one.
"""

import random
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.dtypes import dtype_name
from .._inputs.options import Ints, as_python, real
from .graph import Graph
from .symbol import Symbol, sizes


def as_symbol(value: Any) -> Symbol:
    """Data as a constant symbol, or a dict of symbols as one symbol."""
    graph = Graph.current("as_symbol")
    return Symbol(graph, graph.lift(value))


def where(condition: Any, input: Any, other: Any) -> Symbol:
    """`input` where the bool `condition` is true, otherwise `other`."""
    graph = Graph.current("where")
    return Symbol(graph, graph.apply("where", [condition, input, other]))


def zeros(*shape: Ints, dtype: Any = None) -> Symbol:
    return _create("zeros", sizes(shape), dtype)


def ones(*shape: Ints, dtype: Any = None) -> Symbol:
    return _create("ones", sizes(shape), dtype)


def full(shape: Ints, fill_value: float, *, dtype: Any = None) -> Symbol:
    """As in torch, an integer gives int64 by default, and a bool gives bool."""
    if dtype is None and isinstance(plain := as_python(fill_value), int):
        dtype = "bool" if isinstance(plain, bool) else "int64"
    return _create("full", sizes((shape,)), dtype, value=real("fill_value", fill_value))


def rand(*shape: Ints, seed: int | None = None, dtype: Any = None) -> Symbol:
    """Floats drawn uniformly from [0, 1). The same `seed` gives the same ones."""
    return _create("rand", sizes(shape), dtype, seed=_seed(seed))


def randn(*shape: Ints, seed: int | None = None, dtype: Any = None) -> Symbol:
    """Floats drawn from the standard normal distribution. The same `seed` gives the same ones."""
    return _create("randn", sizes(shape), dtype, seed=_seed(seed))


def zeros_like(like: Any, *, dtype: Any = None) -> Symbol:
    return _create_like("zeros", like, dtype)


def ones_like(like: Any, *, dtype: Any = None) -> Symbol:
    return _create_like("ones", like, dtype)


def full_like(like: Any, fill_value: float, *, dtype: Any = None) -> Symbol:
    return _create_like("full", like, dtype, value=real("fill_value", fill_value))


def rand_like(like: Any, *, seed: int | None = None, dtype: Any = None) -> Symbol:
    return _create_like("rand", like, dtype, seed=_seed(seed))


def randn_like(like: Any, *, seed: int | None = None, dtype: Any = None) -> Symbol:
    return _create_like("randn", like, dtype, seed=_seed(seed))


def _create(fill: str, shape: tuple[int, ...], dtype: Any, **fields: float) -> Symbol:
    graph = Graph.current(fill)
    name = "float32" if dtype is None else dtype_name(dtype)
    return Symbol(graph, graph.create(fill, shape, name, **fields))


def _create_like(fill: str, like: Any, dtype: Any, **fields: float) -> Symbol:
    graph = Graph.current(f"{fill}_like")
    name = None if dtype is None else dtype_name(dtype)
    return Symbol(graph, graph.create(fill, graph.lift(like), name, **fields))


def _seed(seed: Any) -> int:
    plain = random.getrandbits(64) if seed is None else as_python(seed)
    if not isinstance(plain, int) or not 0 <= plain < 2**64:
        raise InvalidArgumentError(f"seed must be an integer from 0 to 2**64 - 1, not {seed!r}")
    return plain
