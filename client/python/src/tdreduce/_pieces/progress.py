"""The bar that `progress=True` asks for."""

from typing import Any

from .._inputs.tree import leaves
from .sources import Inputs, leaf_bytes


class ProgressBar:
    """Counts the bytes of a large input or the batches of a stream, whichever is shown first."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._bar: Any = None
        self._counts_bytes = False

    def show_batches(self, total: int | None) -> None:
        self._show(total=total, unit="batch")

    def count_batches(self, batches: int) -> None:
        if self._bar is not None:
            self._bar.update(batches)

    def show_bytes(self, total: int) -> None:
        """Starts the bar, or corrects its total."""
        if self._counts_bytes:
            self._bar.total = total
        elif self._bar is None:
            self._show(total=total, unit="B", unit_scale=True)
            self._counts_bytes = self._enabled

    @property
    def sent_bytes(self) -> int:
        return int(self._bar.n) if self._counts_bytes else 0

    def move_to(self, sent_bytes: int) -> None:
        """It may go back, as it does when a stream starts over."""
        if self._counts_bytes:
            self._bar.update(min(sent_bytes, self._bar.total) - self._bar.n)

    def count_bytes(self, inputs: Inputs) -> None:
        """Takes the tensors of a message that is sent. Masks, weights and indices do not count."""
        if self._counts_bytes and (data := inputs.get("src") or inputs.get("input")):
            self.move_to(self.sent_bytes + sum(map(leaf_bytes, leaves(data))))

    def close(self, *, is_done: bool) -> None:
        if self._bar is not None:
            if is_done:
                self.move_to(self._bar.total)
            self._bar.close()

    def _show(self, **settings: Any) -> None:
        if self._enabled:
            from tqdm.auto import tqdm  # Here, since it takes longer to import than this package.

            self._bar = tqdm(desc="tdreduce", **settings)
