"""How far a decoder may reduce an image, where its format makes that cheaper than decoding all."""

from collections.abc import Callable
from numbers import Real

from selsearch_cli.errors import UsageError

type Size = tuple[int, int]  # width, height
type LeastScale = float | Callable[[int, int], float]


def check_least_scale(least_scale: LeastScale) -> None:
    if not (callable(least_scale) or (isinstance(least_scale, Real) and least_scale > 0)):
        raise UsageError(f"least_scale is {least_scale!r}; use a share above 0, such as 0.25.")


def least_size(size: Size, least_scale: LeastScale) -> Size:
    """The smallest size that will do for an image of `size`, whichever way it is turned."""
    scale = least_scale(max(size), min(size)) if callable(least_scale) else least_scale
    width, height = (max(int(side * min(scale, 1)), 1) for side in size)
    return width, height


def covers(size: Size, least: Size) -> bool:
    return size[0] >= least[0] and size[1] >= least[1]
