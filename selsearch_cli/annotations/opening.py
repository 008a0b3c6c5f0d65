"""The formats of annotations. Each is an option of every command that takes annotations."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from selsearch_cli.errors import UsageError

if TYPE_CHECKING:
    from selsearch_cli.annotations.base import Annotations


class Format(NamedTuple):
    """`reader` is a class in the module named after the format. `--help` must not wait for it."""

    reader: str
    metavar: str
    description: str


FORMATS = {
    "voc": Format("VocAnnotations", "DIR", "a PASCAL VOC folder"),
    "coco": Format("CocoAnnotations", "FILE", "a COCO JSON file"),
}


def open_annotations(*, split: str | None = None, **paths: str | Path | None) -> "Annotations":
    """Open annotated objects, for any function that takes `annotations`.

    Parameters
    ----------
    split : str, optional
        Only this list of the images, such as "val".
    **paths
        Exactly one of ``voc`` (a folder) and ``coco`` (a JSON file).

    Returns
    -------
    Annotations
        A sequence of annotated images, each with (n, 4) ``boxes`` and n ``classes``.

    Examples
    --------
    >>> open_annotations(coco="instances.json").names
    ['trips/0001.jpg']
    """
    given = [(name, Path(path)) for name, path in paths.items() if path]
    if len(given) != 1 or given[0][0] not in FORMATS:
        choices = " or ".join(f"--{name} {one.metavar}" for name, one in FORMATS.items())
        raise UsageError(f"Give the annotations once: either {choices}.")
    ((name, path),) = given
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder. Give {FORMATS[name].description}.")
    return getattr(import_module(f"{__package__}.{name}"), FORMATS[name].reader)(path, split)
