"""Writing a data set: images with their objects, for a trainer or a labelling tool.

It works on plain rows of boxes, labels and scores, whatever found them. To add a format, write a
subclass of `DatasetFormat`, and give it a row in `formats.DATASETS`.
"""

import hashlib
import json
import logging
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.folder_output import folder_output
from selsearch_cli._support.guard import Input
from selsearch_cli._support.text import count
from selsearch_cli.errors import SelsearchError
from selsearch_cli.export.originals import Original
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.sources.names import FLAT_SEPARATOR, stem_of
from selsearch_cli.sources.source import Source

log = logging.getLogger(__name__)

KIND_FILE = ".selsearch-dataset"  # the format and the classes of the data set in a folder
_MAX_STEM_BYTES = 180  # a file name has 255, and a hash, a number and a suffix may follow


class Entry(NamedTuple):
    """One image of a data set. `position` is for the function that loads its objects.

    `stem` names its files, and no other entry has it. `id` is for formats that number images.
    """

    image: SourceImage
    position: int
    stem: str
    id: int | str

    @property
    def name(self) -> str:
        return self.image.name


class Objects(NamedTuple):
    """One image's n objects, best first. `boxes`, (n, 4), are in the frame that is displayed.

    `labels`, (n,) int, count into the format's classes. `scores` can be compared between images,
    and `confidence` is the proposals'; either may be None. `segment` takes a box of whole pixels
    and gives the bool mask of its inside.
    """

    original: Original
    boxes: Array
    labels: Array
    scores: Array | None = None
    confidence: Array | None = None
    segment: Callable[[Array], Array] | None = None


class Written(NamedTuple):
    """What a format makes of one image: a note for the index, and files with their relative paths.

    The files may be made as they are asked for. The note is read after them.
    """

    files: Iterable[tuple[str, bytes]]
    note: Any = None


@dataclass
class DatasetFormat(ABC):
    """A layout of files in `output`. A subclass's own fields are its options."""

    output: Path
    classes: Sequence[str]
    help: ClassVar[str]

    @property
    def reads_images(self) -> bool:
        return True

    @property
    def uses_masks(self) -> bool:
        return False

    def plan(self, entries: Sequence[Entry], has_masks: bool) -> None:  # noqa: B027
        """Decide, or refuse, what depends on all images together. It is called first."""

    @abstractmethod
    def one_image(self, entry: Entry, objects: Objects) -> Written:
        """It is called in a worker."""

    @abstractmethod
    def write_index(self, notes: Iterator[tuple[Entry, Any]], draft: Path) -> None:
        """Write the files about all images, from the notes of those that succeed."""

    def stem_of_file(self, path: Path) -> str:
        """The stem of the entry that one of this format's files belongs to."""
        return path.stem

    def destination(
        self, inputs: Sequence[Input], overwrite: bool, stems: set[str]
    ) -> AbstractContextManager[Path]:
        """Entering it starts the draft. By its end, `stems` are those of the images written."""
        return _dataset_folder(self, inputs, overwrite, stems)


def entries_of(
    images: Sequence[SourceImage], positions: Sequence[int], ids: Sequence[int | str] | None = None
) -> list[Entry]:
    """Stems are flat, as Datumaro needs, and as Ultralytics does if a folder is named `images`.

    Those that would clash, also on a disk that ignores letter case, end in a hash of the name.
    """
    stems = [file_name(stem_of(image.name).replace("/", FLAT_SEPARATOR)) for image in images]
    keys = [unicodedata.normalize("NFC", stem).casefold() for stem in stems]
    uses = Counter(keys)
    return [
        Entry(image, place, stem if uses[key] == 1 else f"{stem}-{name_hash(image.name):012x}", id)
        for image, place, stem, key, id in zip(
            images, positions, stems, keys, ids or range(1, len(images) + 1), strict=True
        )
    ]


def check_apart(output: Path, source: Source) -> None:
    """Refuse a folder that holds the images, whose copies would be searched next time."""
    folder = Path(os.path.realpath(str(source)))
    if not source.is_remote and folder.is_relative_to(os.path.realpath(output)):
        raise SelsearchError(f"{output} holds the images that were searched. Choose a new folder.")


def file_name(text: str) -> str:
    """A name that any disk takes, and that is neither hidden nor a path."""
    plain = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]', "_", text)
    return plain.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore").lstrip(".") or "_"


def name_hash(name: str) -> int:
    """48 bits that depend on an image's name alone."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6])


def write_dataset(
    format: DatasetFormat,
    entries: Sequence[Entry],
    load: Callable[[Entry], Objects],
    mapper: ImageMapper,
    *,
    has_masks: bool = False,
    inputs: Sequence[Input] = (),
    overwrite: bool = False,
) -> list[int]:
    """Write all entries, and return the number of objects in each that succeeded.

    `load` runs in the workers. An image that fails is left out, and noted in `mapper.failures`.
    """
    format.plan(entries, has_masks)
    stems: set[str] = set()
    counts = []

    def notes(draft: Path) -> Generator[tuple[Entry, Any]]:
        write = partial(_write_one, format, load, draft)
        prepare = partial(_warm_up, format, load, entries[0])
        for entry, result in mapper.map(write, entries, "Exporting", prepare=prepare):
            if isinstance(result, OSError):
                raise result
            n_objects, note = result
            counts.append(n_objects)
            stems.add(entry.stem)
            yield entry, note

    # The workers are stopped before the draft is cleared.
    with format.destination(inputs, overwrite, stems) as draft, closing(notes(draft)) as each:
        format.write_index(each, draft)
    return counts


def _write_one(
    format: DatasetFormat, load: Callable[[Entry], Objects], draft: Path, entry: Entry
) -> tuple[int, Any] | OSError:
    """An error in writing is returned: it is no fault of the image, and must end the export."""
    objects = load(entry)
    files, note = format.one_image(entry, objects)
    for name, contents in files:
        try:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(contents)
        except OSError as error:
            return error
    return len(objects.boxes), note


def _warm_up(format: DatasetFormat, load: Callable[[Entry], Objects], entry: Entry) -> None:
    with suppress(Exception):  # The image fails again in its turn, and is named.
        objects = load(entry)
        if format.uses_masks and objects.segment and len(objects.boxes):
            objects.segment(objects.boxes[0])


@contextmanager
def _dataset_folder(
    format: DatasetFormat, inputs: Sequence[Input], overwrite: bool, stems: set[str]
) -> Iterator[Path]:
    """An image that is exported again loses its earlier files. Other images keep theirs."""
    kind = json.dumps([type(format).__name__, list(format.classes)]).encode()

    def outdated(earlier: list[str]) -> list[str]:
        replaced = [name for name in earlier if format.stem_of_file(Path(name)) in stems]
        if n_kept := len(earlier) - len(replaced):
            marker = format.output / KIND_FILE
            if not marker.is_file() or marker.read_bytes() != kind:
                raise SelsearchError(
                    f"{format.output} holds an export of another format or other classes, which "
                    "would mix with this one. Choose a new folder."
                )
            log.warning(
                "%s keeps %s of other images, from an earlier export. "
                "To be without them, choose a new folder.",
                format.output, count(n_kept, "file"),
            )  # fmt: skip
        return replaced

    with folder_output(format.output, inputs, overwrite, outdated) as draft:
        (draft / KIND_FILE).write_bytes(kind)
        yield draft
