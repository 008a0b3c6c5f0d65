"""Which of an image's bands are searched."""

from collections.abc import Sequence

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.image_formats import band_numbers
from selsearch_cli.errors import ImageError, UsageError

type Bands = Sequence[int] | Array | int | str


def parse_bands(bands: Bands) -> tuple[int, ...]:
    """One band or three, counted from 1, from numbers or from text such as "4,3,2"."""
    try:
        return band_numbers(bands)
    except ValueError as advice:
        raise UsageError(f"bands is {bands!r}; use {advice}.") from None


def band_indices(bands: tuple[int, ...] | None, n_bands: int) -> list[int]:
    """The indices of `bands`, from 0. By default, the first three, or the first of fewer."""
    if bands is None:
        return [0, 1, 2] if n_bands >= 3 else [0]
    if max(bands) > n_bands:
        raise ImageError(f"band {max(bands)} was asked for, but the image has only {n_bands}.")
    return [band - 1 for band in bands]
