"""Image files and users' arrays, brought to the 8-bit RGB pixels that a person sees.

Importing this package loads NumPy alone. The decoders are loaded by the first image that needs one.
"""

from selsearch_cli.images.arrays import as_rgb
from selsearch_cli.images.reading import Encoded, Image, read_image

__all__ = ["Encoded", "Image", "as_rgb", "read_image"]
