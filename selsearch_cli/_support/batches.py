"""Cutting a sequence into batches. Unlike `itertools.batched`, an array's stay arrays."""

from typing import Any


def batches(items: Any, length: int) -> list[Any]:
    """Consecutive slices of an array or a sequence, of which only the last may be shorter."""
    return [items[start : start + length] for start in range(0, len(items), length)]
