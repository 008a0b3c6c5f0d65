"""Views with their objects, kept on disk while the semantic order trains on them."""

import os
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.ranking.learned.semantic.view import View, view_of

if TYPE_CHECKING:
    from selsearch_cli.ranking.learned.sampling import Searched


class Lesson(NamedTuple):
    """A view, and the (k, 4) objects in it."""

    view: View
    objects: Array


def lesson_of(searched: Searched) -> Lesson:
    return Lesson(view_of(searched.forest, searched.listed), searched.objects)


def append_lesson(file: IO[bytes], lesson: Lesson) -> int:
    """Returns where in the file it starts."""
    start = file.seek(0, os.SEEK_END)
    for array in (*lesson.view, lesson.objects):
        np.save(file, array)
    return start


def read_lesson(file: IO[bytes], start: int) -> Lesson:
    file.seek(start)
    return Lesson(View(*(np.load(file) for _ in View._fields)), np.load(file))
