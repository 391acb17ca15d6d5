"""What the server has said about where a stream's mask and weights lie."""

from collections.abc import Iterable, Sequence

from .._inputs.tree import key_text
from .._transport.exchange import Exchange
from .._transport.remote.schema import Message
from .boxes import Shape
from .courier import Courier, Request
from .sources import Inputs, Path, open_layouts
from .tasks import changed


class LayoutHistory:
    """Follows the server's own history of a stream, so that any batch can be cut."""

    def __init__(self, courier: Courier, reductions: Sequence[Message]) -> None:
        self._courier = courier
        self._reductions = reductions
        self._asked: set[tuple[Path, str, Shape, Shape]] = set()
        self.known: dict[tuple[Path, str], list[tuple[int, ...]]] = {}

    def learn(self, batch: Inputs) -> Exchange[None]:
        """Asks the server about the leaves for which earlier batches leave anything open."""
        if len(batch) == 1 or not (news := open_layouts(batch, self.known) - self._asked):
            return
        # A leaf whose layout is settled may be ambiguous in this batch alone.
        paths = {path for path, *_ in news if path and self.known}
        reductions = [changed(each, select=_key_paths(paths)) for each in self._reductions]
        request = Request("Reduce", {"reductions": reductions}, batch)
        request, _ = yield from self._courier.lay_out(request)
        self._asked |= news
        for place, layouts in (request.layouts or {}).items():
            known = self.known.setdefault(place, [])
            earlier = [dims for dims in known if layouts and len(dims) == len(layouts[0])]
            kept = [dims for dims in layouts if dims in earlier] or earlier or layouts
            known[:] = [dims for dims in known if dims not in earlier] + kept


def _key_paths(paths: Iterable[Path]) -> list[dict[str, list[bytes]]]:
    return [{"keys": [key_text(key) for key in path]} for path in paths]
