"""The size at which an image is searched."""

import math


def working_size(width: int, height: int, max_megapixels: float | None) -> tuple[int, int]:
    """The image's own size, or the largest of its shape within `max_megapixels`."""
    if max_megapixels is None or width * height <= max_megapixels * 1e6:
        return width, height
    area = int(max_megapixels * 1e6)
    factor = math.sqrt(area / (width * height))
    # A side that would vanish stays at one pixel, and the other side gives way.
    return min(max(int(width * factor), 1), area), min(max(int(height * factor), 1), area)


def scaled_size(width: int, height: int, scale: float) -> tuple[int, int]:
    return max(round(width * scale), 1), max(round(height * scale), 1)
