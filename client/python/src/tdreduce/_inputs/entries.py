"""The entries of a dict, each loaded only when it is asked for."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from .._errors import Error, InvalidArgumentError


class LazyEntries(Mapping[Hashable, Any]):
    """An entry that cannot be loaded does no harm until it is read."""

    def __init__(self, keys: Iterable[Hashable], load: Callable[[Any], Any]) -> None:
        self._keys = dict.fromkeys(keys)
        self._load = load

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: Hashable) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        try:
            return self._load(key)
        except Error:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InvalidArgumentError(f"it cannot be loaded; exclude it ({cause})") from error
