"""The bar that `progress=True` asks for."""

from typing import Any


class ProgressBar:
    """Counts the bytes of a large input or the batches of a stream, whichever is shown first."""

    def __init__(self, enabled: bool) -> None:
        self.is_enabled = enabled
        self._bar: Any = None
        self._input_bytes = 0

    def show_batches(self, total: int | None) -> None:
        self._show(total=total, unit="batch")

    def count_batches(self, batches: int) -> None:
        if self._bar is not None:
            self._bar.update(batches)

    def show_bytes(self, total: int) -> None:
        """Starts the bar, or starts it over."""
        if self._input_bytes:
            self._bar.reset(total)
        elif self.is_enabled and self._bar is None:
            self._show(total=total, unit="B", unit_scale=True)
            self._input_bytes = total

    def count_bytes(self, count: int) -> None:
        if self._input_bytes:
            while self._bar.n + count > self._bar.total:  # The engine makes another pass.
                self._bar.total += self._input_bytes
            self._bar.update(count)

    def close(self, *, is_done: bool) -> None:
        if self._bar is not None:
            if is_done and self._input_bytes:
                self._bar.total = self._bar.n  # A pass need not take every element.
            self._bar.close()

    def _show(self, **settings: Any) -> None:
        if self.is_enabled:
            from tqdm.auto import tqdm  # Here, since it takes longer to import than this package.

            self._bar = tqdm(desc="tdreduce", **settings)
