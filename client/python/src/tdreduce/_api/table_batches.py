"""Reduces a table that comes in batches while they come, so that none is kept."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InvalidArgumentError
from .._inputs.containers import TABLE, container_of
from .._inputs.opening import open_path
from .._inputs.operands import OPERANDS, named_operands, read_input, read_weighting
from .._inputs.selection import Selector
from .._inputs.tables.kinds import open_table
from .._inputs.tables.table import TableStream
from .._inputs.tree import Node, leaves
from .._requests.layouts import without_positions
from .._requests.plain import ReductionSpec, Reply, Samples
from .._requests.reductions import Reduction
from .._requests.withheld import withheld_entries
from .._transport.exchange import Exchange
from .._transport.interface import StreamRequest
from .call import Call


def as_stream(
    data: Any, reductions: Mapping[str, Reduction], options: Mapping[str, Any]
) -> tuple[Any, bool]:
    """The opened input, and whether it is a table that is to be reduced batch by batch.

    If so, it stands for its first batch from now on.
    """
    if container_of(type(data := open_path(data))) is not TABLE:
        return data, False
    table = open_table(data)
    # An operand that is a tensor, not a column's name, has the rows of all batches at once.
    has_tensors = options.keys() & set(OPERANDS) != named_operands(options).keys()
    if not isinstance(table, TableStream):
        return data, False
    if has_tensors or options.get("validate_only"):
        return table, False
    # Finding a range takes a second pass. If the table allows only one, the engine refuses.
    if not table.is_read_once and any(each._finds_range(options) for each in reductions.values()):
        return table, False
    if is_streamed := all(each._merges_rows(options) for each in reductions.values()):
        table.go_batch_by_batch()
    return table, is_streamed


class TableBatches:
    """The chunks of a stream. At their end, the first one's tree stands for the whole table."""

    can_rewind = False

    def __init__(
        self, table: TableStream, first: Samples, options: Mapping[str, Any], selector: Selector
    ) -> None:
        self._table = table
        self._first = first
        self._options = options
        self._selector = selector
        self._last: Samples | None = None
        self._rows = 0

    def reduce(self, call: Call, specs: Sequence[ReductionSpec], partial: bool) -> Exchange[Reply]:
        self._progress = call.settings.progress
        self._progress.show_batches(None)
        try:
            return (yield from call.stream(StreamRequest(self, specs, partial)))
        except InvalidArgumentError as error:
            if (chunk := re.match(r"chunk \d+: ", str(error))) is None:
                raise
            raise without_positions(type(error)(str(error)[chunk.end() :])) from None

    def rewind(self) -> None:
        raise NotImplementedError

    def next(self) -> Exchange[Samples | None]:
        yield from ()
        if self._last is None:
            self._last = self._first
        elif self._table.advance([each.value for _, each in withheld_entries(self._last.input)]):
            tree, given = read_input(self._table, self._options, selector=self._selector)
            self._last = Samples(tree, **read_weighting(given, tree))
        else:
            self._finish()
            return None
        assert isinstance(self._last.input, Node)
        self._rows += self._last.input.batch.size[0]
        self._progress.count_batches(1)
        return self._last

    def _finish(self) -> None:
        tree = self._first.input
        for (_, entry), column in zip(withheld_entries(tree), self._table.passed(), strict=True):
            entry.value = column
        for leaf in leaves(tree):
            leaf.shape = (self._rows, *leaf.shape[1:])
