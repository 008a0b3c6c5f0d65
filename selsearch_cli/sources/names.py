r"""Image names are UTF-8 text; file names are any bytes. Other bytes are spelt like `\xe9`."""

import os
import re

from selsearch_cli._support.image_formats import IMAGE_SUFFIXES

# A backslash that would read as such an escape is itself escaped, so no two files share a name.
_ESCAPE = re.compile(rb"\\(?=x(?:5c|[89a-f][0-9a-f]))")
_ESCAPED = re.compile(rb"\\x(5c|[89a-f][0-9a-f])")
FLAT_SEPARATOR = "__"  # stands for "/" where a data set needs all images in one folder


def to_name(path: str) -> str:
    if path.isascii() and "\\" not in path:
        return path
    return _ESCAPE.sub(rb"\\x5c", os.fsencode(path)).decode("utf-8", "backslashreplace")


def to_path(name: str) -> str:
    if name.isascii() and "\\" not in name:
        return name
    return os.fsdecode(_ESCAPED.sub(lambda found: bytes([int(found[1], 16)]), name.encode()))


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def stem_of(name: str) -> str:
    """The name without its suffix, if that is an image's."""
    return name[: name.rfind(".")] if is_image(name) else name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "lost+found"


def is_url(location: object) -> bool:
    return isinstance(location, str) and bool(re.match(r"\w[\w+.-]+://", location))
