"""One image's regions on their way into and out of a file. numba is loaded only for that."""

import struct
from collections.abc import Callable
from functools import cached_property
from typing import Any

from selsearch_cli.proposals import Proposals, RegionSource
from selsearch_cli.search.regions import Held, KeptRegions, Regions

# An image with this few boxes is meant for a data loader. So its boxes' masks are stored before its
# hierarchies too: that adds a twentieth to the bytes, and halves the time of `masks`.
FEW_BOXES = 50
BOTH = b"B"
_HEAD = struct.Struct("<cQ")  # BOTH, and the length of the boxes' masks


def pack_regions(found: Proposals) -> bytes:
    from selsearch_cli.store.regions import encode_regions

    packed = encode_regions(found.held_regions)
    if len(found) > FEW_BOXES or not isinstance(found.held_regions, Regions):
        return packed
    masks = encode_regions(found.patches())
    return _HEAD.pack(BOTH, len(masks)) + masks + packed


class StoredRegions(RegionSource):
    """`packed` is an image's bytes, or a function that reads them. Errors name `source`."""

    def __init__(
        self,
        packed: bytes | Callable[[], bytes],
        source: str,
        width: int,
        height: int,
        n_boxes: int,
    ) -> None:
        self._packed, self._image = packed, (source, width, height, n_boxes)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredRegions, (self._data, *self._image)

    def load(self) -> Held:
        return self._held

    def ready_patches(self) -> KeptRegions | None:
        return self._patches

    @cached_property
    def _data(self) -> bytes:
        return self._packed() if callable(self._packed) else self._packed

    @property
    def _masks_end(self) -> int:
        has_both = self._data.startswith(BOTH) and len(self._data) > _HEAD.size
        return _HEAD.size + _HEAD.unpack_from(self._data)[1] if has_both else 0

    @cached_property
    def _held(self) -> Held:
        from selsearch_cli.store.regions import decode_regions

        return decode_regions(self._data[self._masks_end :], *self._image)

    @cached_property
    def _patches(self) -> KeptRegions | None:
        from selsearch_cli.store.regions import decode_kept

        end = self._masks_end
        return decode_kept(self._data[_HEAD.size : end], *self._image) if end else None
