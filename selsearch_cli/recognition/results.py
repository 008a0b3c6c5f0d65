"""A recogniser's results, from its journal: as its own JSON, COCO results, or a data set."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import Input, Kind, check_output
from selsearch_cli._support.json_stream import write_json
from selsearch_cli._support.text import count
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.annotations.frames import STORED
from selsearch_cli.annotations.pairing import Pairing, pair_chosen
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.export.conversions import unturned
from selsearch_cli.export.datasets import Entry, Objects, check_apart, entries_of, write_dataset
from selsearch_cli.export.formats import DATASETS, FORMATS, Image, Table
from selsearch_cli.export.originals import Original
from selsearch_cli.export.slots import Key
from selsearch_cli.recognition.finder import Finder, Found
from selsearch_cli.runs.journal import Journal
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper

log = logging.getLogger(__name__)

OWN_FORMAT = "json"
RESULT_FORMATS = (OWN_FORMAT, "coco", "yolo", "coco-dataset", "crops")


@dataclass
class Writer(ABC):
    """`pairing` is that of the user's annotations, and `images` are then the annotated ones."""

    format: str
    finder: Finder
    images: Listing
    output: Path
    pairing: Pairing | None
    inputs: Sequence[Input]
    overwrite: bool

    @abstractmethod
    def check(self) -> None:
        """Refuse now what would be refused after the work."""

    @abstractmethod
    def _write(self, names: list[str], journal: Journal, mapper: ImageMapper) -> list[int]:
        """Returns the number of objects in each image."""

    def write(self, names: list[str], journal: Journal, mapper: ImageMapper) -> None:
        counts = self._write(names, journal, mapper)
        sizes = count(sum(counts), "detection"), count(len(counts), "image")
        log.info("Wrote %s: %s in %s.", self.output, *sizes)

    def _records(self) -> dict[str, list[int]]:
        """For each image's name, the indices of its annotations."""
        assert self.pairing and self.pairing.images
        records: dict[str, list[int]] = {}
        for index, position in self.pairing.positions.items():
            records.setdefault(self.pairing.images.names[position], []).append(index)
        return records


def results_writer(
    format: str,
    finder: Finder,
    images: Listing,
    output: Path,
    annotations: Annotations | None,
    overwrite: bool,
) -> Writer:
    """The writer of a format, once it has checked its output."""
    if (format := format.lower()) not in RESULT_FORMATS:
        raise UsageError(f"There is no format '{format}'. Formats: {', '.join(RESULT_FORMATS)}.")
    inputs, pairing = [*finder.files.values(), images, annotations], None
    if annotations is not None:
        pairing = pair_chosen(images, annotations)
        images = images.only([images.names[i] for i in sorted(set(pairing.positions.values()))])
    kind = {OWN_FORMAT: _OwnJson, "coco": _CocoResults}.get(format, _Dataset)
    writer: Writer = kind(format, finder, images, output, pairing, inputs, overwrite)
    writer.check()
    return writer


class _OwnJson(Writer):
    def check(self) -> None:
        kind = Kind.starting_with(self.finder.description, self.finder.mark)
        check_output(self.output, kind, self.inputs, self.overwrite)

    def _write(self, names: list[str], journal: Journal, mapper: ImageMapper) -> list[int]:
        counts = []

        def entries() -> Iterator[object]:
            for name in names:
                found = self.finder.chosen(Found.unpacked(journal.read(name).regions), False)
                counts.append(int(self.finder.is_counted(found).sum()))
                yield from self.finder.entries(name, found)

        with atomic_write(self.output, journal.folder) as draft:
            write_json(draft, entries(), self.finder.mark)
        return counts


class _CocoResults(Writer):
    """Under the ids of the annotations, and in their frame."""

    def check(self) -> None:
        if self.pairing is None:
            raise UsageError(
                "COCO results need the image and category ids of the annotations that they will "
                "be scored against. Give them with --coco, --voc or --yolo."
            )
        self._categories = _category_ids(self.finder.classes, self.pairing.annotations)
        (opening,) = FORMATS["coco"].container.openings
        kind = Kind.starting_with("a file of COCO results", opening)
        check_output(self.output, kind, self.inputs, self.overwrite)

    def _write(self, names: list[str], journal: Journal, mapper: ImageMapper) -> list[int]:
        pairing = self.pairing
        assert pairing
        form, records, counts = FORMATS["coco"], self._records(), []
        is_known = np.array([one != "" for one in self._categories])

        def images() -> Iterator[Image]:
            for name in names:
                record = journal.read(name)
                found = self.finder.chosen(Found.unpacked(record.regions), False)
                boxes, labels, scores, confidence, _ = found.only(is_known[found.labels])
                for index in records[name]:
                    if misfit := pairing.misfit(index):
                        mapper.failures[str(self.images.image(name))] = misfit
                        continue
                    turn = record.orientation if pairing.frame(index) == STORED else 1
                    framed = form.convert(unturned(boxes, record.width, record.height, turn))
                    counts.append(len(boxes))
                    yield Image(pairing.annotations.ids[index], framed, scores, confidence, labels)

        has_confidence = Found.unpacked(journal.read(names[0]).regions).confidence is not None
        with atomic_write(self.output, journal.folder) as draft:
            table = Table([], images(), self._categories, has_confidence)
            form.container.write(draft, form.layout(table))
        return counts


def _category_ids(classes: Sequence[str], annotations: Annotations) -> list[Key]:
    """Each class's id, or "" if it has none. Where categories have no ids, as in VOC, its name."""
    if not annotations.category_ids:
        return list(classes)
    ids = {annotations.class_of(id): id for id in annotations.category_ids}
    ids = {name.casefold(): id for name, id in ids.items()} | ids
    found = [ids.get(name, ids.get(name.casefold(), "")) for name in classes]
    lacking = [name for name, id in zip(classes, found, strict=True) if id == ""]
    if len(lacking) == len(classes):
        raise SelsearchError(
            f"The model finds classes like {classes[0]!r}, but {annotations} has categories like "
            f"{annotations.class_of(annotations.category_ids[0])!r}. Give some with its classes."
        )
    if lacking:
        log.warning(
            "%s has no category for %s, such as %r. Those detections are left out.",
            annotations, count(len(lacking), "class", "classes"), lacking[0],
        )  # fmt: skip
    return found


class _CheckedError(Exception):
    """Leaves a destination without writing to it."""


class _Dataset(Writer):
    def check(self) -> None:
        self._layout = DATASETS[self.format](self.output, self.finder.classes)
        check_apart(self.output, self.images.source)
        with suppress(_CheckedError), self._layout.destination(self.inputs, self.overwrite, set()):
            raise _CheckedError

    def _write(self, names: list[str], journal: Journal, mapper: ImageMapper) -> list[int]:
        ids = None
        if self.pairing and isinstance(annotations := self.pairing.annotations, CocoAnnotations):
            records = self._records()
            ids = [annotations.ids[records[name][0]] for name in names]
        entries = entries_of(self.images.only(names), range(len(names)), ids)
        journal.close()  # so that it can go to the workers
        counts = write_dataset(
            self._layout, entries, partial(_objects, self.finder, journal), mapper,
            inputs=self.inputs, overwrite=self.overwrite,
        )  # fmt: skip
        if n_empty := counts.count(0):
            log.info("%s no likely object.", count(n_empty, "image has", "images have"))
        return counts


def _objects(finder: Finder, journal: Journal, entry: Entry) -> Objects:
    record = journal.read(entry.name)
    found = finder.chosen(Found.unpacked(record.regions), True)
    original = Original(entry.image, record.width, record.height, record.digest, record.orientation)
    return Objects(original, found.boxes, found.labels, found.scores, found.confidence)
