"""Images that the caller has already decoded."""

from typing import TYPE_CHECKING

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.image_formats import MAX_PIXELS
from selsearch_cli.errors import UsageError
from selsearch_cli.images.bands import Bands, parse_bands

if TYPE_CHECKING:
    import PIL.Image


def as_rgb(array: Array | PIL.Image.Image, bands: Bands | None = None) -> Array:
    """Bring a decoded image to the 8-bit RGB pixels that are searched.

    Parameters
    ----------
    array : (height, width) or (height, width, channels) array, or Pillow image
        Grey or RGB, with or without alpha: uint8, uint16, bool, or float from 0 to 1. It is taken
        as it lies, with no EXIF turn.
    bands : sequence of int, optional
        The channels to use as red, green and blue, or one to use as grey, counted from 1. The
        array may then have any number of channels, and none of them is alpha.

    Returns
    -------
    pixels : (height, width, 3) uint8 array
        With anything transparent laid over white. It may be `array` itself.

    Raises
    ------
    UsageError
        For any other shape, type or range. The message says what to change.

    Examples
    --------
    >>> as_rgb(np.array([[0.0, 1.0]])).tolist()
    [[[0, 0, 0], [255, 255, 255]]]
    >>> as_rgb(np.array([[[10, 20, 30, 40, 50]]], np.uint8), bands=(4, 3, 2)).tolist()
    [[[40, 30, 20]]]
    """
    import PIL.Image

    from selsearch_cli.images.samples import Samples, rgb_of, to_bytes

    if array is None:
        raise UsageError("The image is None, as from cv2.imread on a file that it cannot read.")
    if isinstance(array, PIL.Image.Image) and array.mode[0] not in "IF":
        # As an array, a palette or CMYK would pass for grey or RGBA.
        array = array if bands is not None and array.mode == "RGBA" else rgb_of(array)
    channels = _channels(np.asarray(array), bands)
    if channels.dtype.kind in "bf":
        _check_range(channels)
        channels = to_bytes(channels, 0, 1)
    elif channels.dtype.type not in (np.uint8, np.uint16):
        raise UsageError(
            f"An image is uint8, uint16, bool or float, not {channels.dtype}. "
            "For values of 0-255, pass image.astype('uint8')."
        )
    return Samples.of(channels).rgb()


def _channels(array: Array, bands: Bands | None) -> Array:
    """(h, w, 1 to 4) from an array of a shape that an image can have."""
    shape = array.shape
    if array.ndim not in (2, 3) or not array.size:
        raise UsageError(f"An image is (height, width) or (height, width, 3), not {shape}.")
    if shape[0] * shape[1] > MAX_PIXELS:
        raise UsageError(f"An image of shape {shape} has over {MAX_PIXELS:,} pixels. Shrink it.")
    array = np.atleast_3d(array)
    n_channels = array.shape[2]
    has = f"An image of shape {shape} has {n_channels} channels."
    numbers = () if bands is None else parse_bands(bands)
    # Bands come first as rasterio reads them. Only an image 16 pixels high could be mistaken.
    if n_channels > 4 and shape[0] <= (min(16, shape[1] - 1, n_channels - 1) if numbers else 4):
        raise UsageError(f"{has} Channels come last: pass image.transpose(1, 2, 0).")
    if not numbers:
        if n_channels > 4:
            raise UsageError(f"{has} Pass grey, RGB or RGBA, or choose three with bands=(1, 2, 3).")
        return array
    if max(numbers) > n_channels:
        raise UsageError(f"{has} It has no band {max(numbers)}.")
    return array[..., np.subtract(numbers, 1)]


def _check_range(channels: Array) -> None:
    low, high = float(channels.min()), float(channels.max())
    if not np.isfinite([low, high]).all():
        raise UsageError("The image holds NaN or infinity. Replace those values.")
    if low < -0.001 or high > 1.001:  # resampling leaves rounding errors
        raise UsageError(
            f"A float image runs from 0 to 1, but this one from {low:g} to {high:g}. "
            "Undo any normalisation, and divide values of 0-255 by 255."
        )
