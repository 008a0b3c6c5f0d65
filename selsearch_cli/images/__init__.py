"""Image files and users' arrays, brought to the 8-bit RGB pixels that a person sees.

Importing this package loads NumPy alone. The decoders are loaded by the first image that needs one.
"""

from selsearch_cli.images.arrays import as_rgb
from selsearch_cli.images.bands import Bands
from selsearch_cli.images.reading import Encoded, Image, as_image, is_encoded, read_image

__all__ = ["Bands", "Encoded", "Image", "as_image", "as_rgb", "is_encoded", "read_image"]
