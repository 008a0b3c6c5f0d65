"""Which of an image's bands are searched."""

from collections.abc import Sequence

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import ImageError, UsageError

Bands = Sequence[int] | Array | int | str


def parse_bands(bands: Bands) -> tuple[int, ...]:
    """One band or three, counted from 1, from numbers or from text such as "4,3,2"."""
    parts = bands.replace(",", " ").split() if isinstance(bands, str) else np.ravel(bands).tolist()
    numbers = tuple(int(part) if str(part).isdecimal() else 0 for part in parts)
    if len(numbers) not in (1, 3) or min(numbers) < 1:
        raise UsageError(
            f"bands is {bands!r}; use three band numbers for red, green and blue, such as 4,3,2, "
            "or one for grey. The first band is 1."
        )
    return numbers


def band_indices(bands: tuple[int, ...] | None, n_bands: int) -> list[int]:
    """The indices of `bands`, from 0. By default, the first three, or the first of fewer."""
    if bands is None:
        return [0, 1, 2] if n_bands >= 3 else [0]
    if max(bands) > n_bands:
        raise ImageError(f"band {max(bands)} was asked for, but the image has only {n_bands}.")
    return [band - 1 for band in bands]
