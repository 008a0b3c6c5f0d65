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
    "yolo": Format("YoloAnnotations", "FILE|DIR", "a YOLO data.yaml or a Darknet folder"),
}
FRAMES = ("displayed", "stored")


def open_annotations(
    *,
    split: str | None = None,
    frame: str | None = None,
    include_ignored: bool = False,
    **paths: str | Path | None,
) -> Annotations:
    """Open annotated objects, for any function that takes `annotations`.

    Parameters
    ----------
    split : str, optional
        Only this list of the images, such as "val".
    frame : {"displayed", "stored"}, optional
        Whether images that EXIF turns were annotated after or before the turn. By default the
        boxes tell.
    include_ignored : bool
        Count difficult and crowd objects like the others.
    **paths
        Exactly one of ``voc`` (a folder), ``coco`` (a JSON file) and ``yolo`` (a data.yaml or a
        folder).

    Returns
    -------
    Annotations
        A sequence of annotated images, each with (n, 4) ``boxes`` and n ``classes``. They are
        as the files state them, so YOLO's boxes are in shares of the image's sides.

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
    if frame not in (None, *FRAMES):
        raise UsageError(f"The frame is {frame!r}; use {' or '.join(FRAMES)}.")
    annotations = getattr(import_module(f"{__package__}.{name}"), FORMATS[name].reader)(path, split)
    annotations.split, annotations.frame = split, frame
    annotations.include_ignored = include_ignored
    return annotations
