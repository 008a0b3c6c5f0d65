"""From decoded samples of any depth, with or without alpha, to 8-bit RGB."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import PIL.Image

from selsearch_cli._support.arrays import Array

_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_OUTLIERS = 0.001  # the share of samples at each end that does not set the range
_USUAL_NO_DATA = -9999
_LARGEST_DATUM = 3.4e38  # beyond it lie infinity and the largest float32, which marks no data
_STRIP_PIXELS = 2**16
_BLOCK_PIXELS = 2**20


@dataclass(frozen=True)
class Samples:
    """An image as it was decoded. It is converted in strips, so that it is never copied whole."""

    colours: Array  # (h, w, 1 or 3)
    alpha: Array | None = None  # (h, w)
    premultiplied: bool = False
    white_is_zero: bool = False
    no_data: float | None = None
    least_span: float = 1 / 8  # values that span less of their bit depth are stretched

    @classmethod
    def of(cls, channels: Array) -> Samples:
        """From (h, w, channels) grey or RGB, either of which may be followed by alpha."""
        if channels.shape[2] in (2, 4):
            return cls(channels[..., :-1], channels[..., -1])
        return cls(channels)

    def rgb(self) -> Array:
        """(h, w, 3) uint8, with anything transparent laid over white."""
        colours, alpha = self.colours, self.alpha
        is_deep = colours.dtype != np.uint8
        if colours.shape[2] == 3 and not (is_deep or self.white_is_zero) and alpha is None:
            return np.require(colours, requirements=("C", "W"))
        black, white = self._black_and_white() if is_deep else (0, 255)
        opaque = 0 if alpha is None else _opaque_level(alpha)
        pixels = np.empty((*colours.shape[:2], 3), np.uint8)
        for rows in _strips(colours, _STRIP_PIXELS):
            strip = to_bytes(colours[rows], black, white)
            if self.white_is_zero:
                strip = 255 - strip
            if is_deep and self.no_data is not None:
                strip[colours[rows] == self.no_data] = 0
            for channel in range(3):  # NumPy broadcasts slowly along so short an axis
                pixels[rows, :, channel] = strip[..., channel % strip.shape[2]]
            if alpha is not None:
                layer = np.dstack([pixels[rows], to_bytes(alpha[rows], 0, opaque)])
                mode = "RGBa" if self.premultiplied else "RGBA"
                pixels[rows] = rgb_of(PIL.Image.frombytes(mode, layer.shape[1::-1], layer))
        return pixels

    def alpha_is_data(self) -> bool:
        """Whether alpha is really a measurement, such as infrared.

        Transparency is mostly clear or opaque, or else an even fade. A measurement lies mostly in
        between, and has edges or texture. Pixels that are 0 in every band say nothing: they are
        the empty margin of a scene, or a cut-out's background.
        """
        if self.alpha is None:
            return False
        strips = list(_strips(self.alpha, _STRIP_PIXELS))
        if self.premultiplied and all(
            (self.colours[rows] <= self.alpha[rows, :, None]).all() for rows in strips
        ):
            return False  # no colour exceeds it, so they really were multiplied by it
        opaque, n_filled, n_between, n_rough = _opaque_level(self.alpha), 0, 0, 0
        for rows in strips:
            is_datum = _is_datum(self.alpha[rows], self.no_data)
            alpha = np.where(is_datum, self.alpha[rows], 0)
            between = (alpha != 0) & (alpha != opaque)
            filled = alpha != 0
            for channel in np.moveaxis(self.colours[rows], 2, 0):
                filled |= is_datum & (channel != 0)
            bends = np.abs(np.diff(alpha.astype(np.float32), 2)) > opaque / 100
            rough = bends & between[:, :-2] & between[:, 1:-1] & between[:, 2:]
            n_filled += int(np.count_nonzero(filled))
            n_between += int(np.count_nonzero(between))
            n_rough += int(np.count_nonzero(rough))
        return n_between > 0.75 * n_filled and n_rough > 0.002 * n_between

    def _black_and_white(self) -> tuple[float, float]:
        """The range of the smallest bit depth that holds the samples, or else their own range."""
        lowest, highest, n_values = self._extremes()
        if not n_values:
            return 0, 1
        n_outliers = round(_OUTLIERS * (n_values - 1))
        low, high = float(lowest[n_outliers]), float(highest[n_outliers])
        if low == high:
            low, high = float(lowest[0]), float(highest[0])
        white = _white_level(high)
        fills_depth = low >= 0 and high <= white and high - low >= white * self.least_span
        return (0, white) if fills_depth or low == high else (low, high)

    def _extremes(self) -> tuple[Array, Array, int]:
        """The lowest and the highest visible data, each from the extreme inwards, and how many
        data there are. That gives exact quantiles without sorting a copy of the image."""
        n_kept = round(_OUTLIERS * self.colours.size) + 1
        kept, n_values = np.empty(0, self.colours.dtype), 0
        for rows in _strips(self.colours, _BLOCK_PIXELS):
            values = self.colours[rows]
            counts = _is_datum(values, self.no_data)
            if self.alpha is not None:
                counts &= self.alpha[rows, :, None] > 0
            n_values += int(np.count_nonzero(counts))
            if len(kept) == 2 * n_kept:
                counts &= (values < kept[n_kept - 1]) | (values > kept[n_kept])
            kept = np.concatenate([kept, values[counts]])
            if len(kept) > 2 * n_kept:
                kept.partition([n_kept - 1, -n_kept])
                kept = np.concatenate([kept[:n_kept], kept[-n_kept:]])
            kept.sort()
        return kept, kept[::-1], n_values


def to_bytes(samples: Array, black: float, white: float) -> Array:
    """Samples scaled linearly to uint8. NaN is black."""
    if samples.dtype == np.uint8 and (black, white) == (0, 255):
        return samples
    scaled: Array = samples.astype(np.float64 if samples.itemsize > 2 else np.float32)
    np.fmax(scaled, black, out=scaled)  # unlike clip, it replaces NaN
    np.minimum(scaled, white, out=scaled)
    scaled -= black
    scaled *= 255 / (white - black)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def rgb_of(image: PIL.Image.Image) -> Array:
    """An 8-bit Pillow image as (h, w, 3) uint8, with anything transparent laid over white."""
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = PIL.Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    # Whole, the image would be copied three times on its way out; a strip stays in the cache.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for rows in _strips(pixels, _STRIP_PIXELS):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        pixels[rows].data.cast("B")[:] = strip.tobytes()
    return pixels


def _strips(image: Array, n_pixels: int) -> Iterator[slice]:
    height, width = image.shape[:2]
    n_rows = -(-n_pixels // width)
    return (slice(top, min(top + n_rows, height)) for top in range(0, height, n_rows))


def _is_datum(samples: Array, no_data: float | None) -> Array:
    is_datum: Array = np.ones(samples.shape, bool) if no_data is None else samples != no_data
    if samples.dtype.kind in "if" and samples.itemsize > 1:
        is_datum &= samples != _USUAL_NO_DATA
    if samples.dtype.kind == "f":
        is_datum &= np.abs(samples) <= min(_LARGEST_DATUM, float(np.finfo(samples.dtype).max))
    return is_datum


def _opaque_level(alpha: Array) -> int:
    return 255 if alpha.dtype == np.uint8 else _white_level(np.fmax.reduce(alpha, axis=None))


def _white_level(highest: float) -> int:
    return next((level for level in _WHITE_LEVELS if highest <= level), _WHITE_LEVELS[-1])
