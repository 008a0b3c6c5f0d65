"""What is left out of annotations: counted, explained, and in part named."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from selsearch_cli._support.text import count
from selsearch_cli.errors import SelsearchError

if TYPE_CHECKING:
    from selsearch_cli.annotations.base import AnnotatedImage, Annotations

log = logging.getLogger(__name__)

IGNORED, UNUSABLE, OTHER_SIZE = "ignored", "unusable", "other_size"
NO_MASK, NO_IMAGE = "no_mask", "no_image"
_WORDS = {
    IGNORED: "marked {0} (--{0} counts them)",
    UNUSABLE: "that cannot be used",
    OTHER_SIZE: "annotated at another size than the image's",
    NO_MASK: "without a mask",
    NO_IMAGE: "whose image the annotations do not list",
}
_FAULTS = (UNUSABLE, OTHER_SIZE)
MOST_NAMED = 5


class Omission(NamedTuple):
    """Objects left out, perhaps with their image. `note` names the record and its fault."""

    reason: str
    n_objects: int = 1
    note: str = ""
    whole_image: bool = False


class LeftOut:
    """The tally of one command's annotated images. `str` gives the line for its summary.

    With `elsewhere`, records that belong to no image count too.
    """

    def __init__(
        self,
        annotations: Annotations,
        images: Iterable[AnnotatedImage] = (),
        elsewhere: bool = True,
    ) -> None:
        self._origin, self._ignored_as = str(annotations), annotations.ignored_as
        self._objects, self._images = Counter[str](), Counter[str]()
        self._n_objects = self._n_images = self._n_notes = 0
        self._notes: list[str] = []
        self._note(annotations.omissions if elsewhere else ())
        # Faults elsewhere in the file say nothing about the few images that a command may use.
        self._elsewhere = self._faults()
        for image in images:
            self.add(image)

    def add(self, image: AnnotatedImage) -> None:
        self._n_images += 1
        self._n_objects += len(image.boxes) + sum(one.n_objects for one in image.omissions)
        self._objects[IGNORED] += image.ignored.tolist().count(True)
        self._note(image.omissions)

    def checked(self) -> LeftOut:
        """Name the first records that cannot be used. It is an error if they are the most."""
        n_images, n_objects = (
            now - before for now, before in zip(self._faults(), self._elsewhere, strict=True)
        )
        for n_bad, n_all, what in (
            (n_images, self._n_images, "image"),
            (n_objects, self._n_objects, "object"),
        ):
            if 2 * n_bad > n_all:
                raise SelsearchError(
                    f"In {self._origin}, {n_bad:,} of {count(n_all, what)} cannot be used: "
                    f"{'; '.join(self._notes[:3])}. "
                    "Use the images that were annotated, or correct the annotations."
                )
        for note in self._notes:
            log.warning("Left out: %s.", note)
        if self._n_notes > len(self._notes):
            log.warning("Left out: %s.", count(self._n_notes - len(self._notes), "more record"))
        return self

    def figures(self) -> dict[str, Any]:
        return {
            "objects": self._objects.total(),
            "images": self._images.total(),
            "reasons": dict(+self._objects),
            "records": self._notes,
            "summary": str(self),
        }

    def above(self, table: str) -> str:
        """A table of figures, under the line on what was left out, if anything was."""
        return f"{self}\n{table}" if self else table

    def __bool__(self) -> bool:
        return bool(self._objects.total() or self._images.total())

    def __str__(self) -> str:
        parts = []
        for reason, words in _WORDS.items():
            amounts = [
                count(counts[reason], what)
                for counts, what in ((self._objects, "object"), (self._images, "image"))
                if counts[reason]
            ]
            if amounts:
                parts.append(f"{' and '.join(amounts)} {words.format(self._ignored_as)}")
        return f"Left out: {'; '.join(parts)}." if parts else "No object was left out."

    def _note(self, omissions: Iterable[Omission]) -> None:
        for one in omissions:
            self._objects[one.reason] += one.n_objects
            self._images[one.reason] += one.whole_image
            self._n_notes += bool(one.note)
            if one.note and len(self._notes) < MOST_NAMED:
                self._notes.append(one.note)

    def _faults(self) -> list[int]:
        return [sum(tally[reason] for reason in _FAULTS) for tally in (self._images, self._objects)]
