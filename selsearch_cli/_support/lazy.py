"""A list whose items are made when they are asked for."""

from collections.abc import Callable, Sequence
from typing import Any


class LazyList[Item](Sequence[Item]):
    """Item i is `make(keys[i])`. It keeps no item, and can be pickled if `make` can."""

    def __init__(self, make: Callable[[int], Item], keys: Sequence[int]) -> None:
        self._make, self._keys = make, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyList(self._make, self._keys[index])
        return self._make(self._keys[index])
