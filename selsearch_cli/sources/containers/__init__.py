"""Files that hold many images: tar and zip archives, Parquet tables and videos.

To add a kind, write a subclass of `base.Container` and give it a row in `_READERS`.
"""

import re
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from selsearch_cli.sources.containers.base import Container

# By module and class. They are imported on first use, as some need a heavy library.
_READERS = {
    "tar.Tar": ".tar .tar.gz .tgz .tar.bz2 .tbz2 .tbz .tar.xz .txz .tar.zst .tzst",
    "zip.Zip": ".zip",
    "parquet.Parquet": ".parquet",
    "video.Video": ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .mts .m2ts .wmv .flv .ogv .3gp",
}
_BY_SUFFIX = {
    suffix: reader for reader, suffixes in _READERS.items() for suffix in suffixes.split()
}
_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, _BY_SUFFIX))})(?=/|\Z)", re.IGNORECASE)


def is_container(name: str) -> bool:
    """Whether a file of this name is one. A folder can have such a name too."""
    return name in possible_containers(name)


def possible_containers(name: str) -> list[str]:
    """The beginnings of a name, up to a slash or its end, that are named like containers."""
    return [name[: found.end()] for found in _SUFFIX.finditer(name)]


def reader_of(name: str) -> type[Container]:
    module, _, reader = _BY_SUFFIX[_SUFFIX.findall(name)[-1].lower()].partition(".")
    return getattr(import_module(f"{__name__}.{module}"), reader)
