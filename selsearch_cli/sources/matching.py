"""Finding the images that annotations, lists and results name, often from another folder."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.names import FLAT_SEPARATOR, stem_of
from selsearch_cli.sources.source import Source

log = logging.getLogger(__name__)

_SPLIT = re.compile(r"(?<![a-z])(train(?!val)|val|test)(?:ing|id|idation)?(?![a-z])")
_VALIDATION = ("val", "valid", "validation")

type Proof = Callable[[str, int], bool | None]


class NamedImages(Protocol):
    """A listing, a proposals file or a file of detections. `str` names it."""

    @property
    def names(self) -> Sequence[str]: ...
    @property
    def source(self) -> Source | None: ...


def find_entries(
    images: NamedImages,
    entries: Sequence[str],
    origin: object,
    fewer: str = "",
    is_same: Proof | None = None,
) -> dict[int, int]:
    """The position among `images` of each entry that is there, by its index in `entries`.

    It is an error if none is there. If all must be, `fewer` tells the user how to ask for fewer.
    An entry may be repeated. `is_same` is as for `match_entries`.
    """
    distinct = list(dict.fromkeys(entries))
    found = match_entries(images, distinct, origin, is_same)
    if images.names and entries and not found:
        raise SelsearchError(
            f"No image in {images} is named in {origin}: the images have names like "
            f"{images.names[0]!r}, and those there like {entries[0][:200]!r}. "
            "Give two that belong together."
        )
    if fewer and len(found) < len(distinct):
        missing = next(entry for entry in distinct if entry not in found)
        raise SelsearchError(
            f"{images} lacks {len(distinct) - len(found):,} of the {len(distinct):,} images in "
            f"{origin}, such as {missing[:200]!r}. Add them, or {fewer}."
        )
    return {index: found[entry] for index, entry in enumerate(entries) if entry in found}


def recogniser_of(images: NamedImages) -> Callable[[str], bool]:
    """A test of whether an entry could name one of the images. It indexes them on first use."""
    stems = cache(lambda: {_parts(name)[-1] for name in images.names})
    return lambda entry: _parts(entry)[-1] in stems()


def with_folders(images: NamedImages, entries: Sequence[str]) -> Sequence[str]:
    """The entries, with the image's own name for one that a data set of ours has flattened."""
    if not any(FLAT_SEPARATOR in entry for entry in entries):
        return entries
    by_flat_stem: dict[str, list[str]] = defaultdict(list)
    for name in images.names:
        by_flat_stem[FLAT_SEPARATOR.join(_parts(name))].append(name)
    is_known = recogniser_of(images)

    def unflattened(entry: str) -> str:
        names = by_flat_stem.get(_parts(entry)[-1], [])
        return names[0] if len(names) == 1 and "/" in names[0] and not is_known(entry) else entry

    return list(map(unflattened, entries))


def match_entries(
    images: NamedImages, entries: Sequence[str], origin: object, is_same: Proof | None = None
) -> dict[str, int]:
    """The position among `images` of each of the distinct `entries` that is there.

    Entries are first matched with their folders, so that val/1.jpg is not the 1.jpg of train/.
    If none matches so, they come from another machine or a labelling tool's own folders. That is
    said, unless `is_same` can show that an entry stands for the image at a position.
    """
    names, location = images.names, images.source.location if images.source else ""
    exact = dict(zip(names, range(len(names)), strict=True))
    if exact.keys() >= set(entries):
        return {entry: exact[entry] for entry in entries}

    def matched(spellings: Sequence[str]) -> dict[str, int]:
        matches = match_names(spellings, entries, origin)
        return {entries[i]: position for position, i in enumerate(matches) if i is not None}

    depth = max(entry.count("/") + entry.count("\\") for entry in entries)
    above = "".join(f"{part}/" for part in location.split("/")[::-1][:depth][::-1])
    if found := matched([above + name for name in names]):
        return found
    if depth and (found := matched(names) or matched(list(map(_file_name, names)))):
        entry, position = next(iter(found.items()))
        path = f"{location}/{names[position]}"
        if is_same and is_same(entry, position):
            return found
        ours, theirs = _split_of_image(path), _split_of_image(entry)
        if ours and theirs and ours != theirs:
            raise SelsearchError(
                f"{origin} names {entry}, but the image is {path}, in another split. Give two that "
                "belong together or, if the folder was renamed after a run, give it with --images."
            )
        log.warning("%s names other folders: its %s is taken to be %s.", origin, entry, path)
    return found


def split_of(folders: Sequence[str]) -> str | None:
    """The split, such as "val", that one of the last two folders is named after."""
    named = _SPLIT.findall("/".join(folders[-2:]).lower())
    return named[-1] if named else None


def _split_of_image(path: str) -> str | None:
    """The folder above counts only if its whole name is a split's, unlike in test_run/photos."""
    *_, above, folder, _ = "", "", *_parts(path)
    return split_of([above, folder] if _SPLIT.fullmatch(above.rstrip("0123456789_-")) else [folder])


def other_split(path: str, image: str) -> tuple[str, str] | None:
    """The splits that a path and an image's folder name where they part, if those differ."""
    first, second = _parts(path), _parts(image)[:-1]
    while first and second and first[0] == second[0]:
        first, second = first[1:], second[1:]
    theirs, ours = split_of(first), split_of(second)
    return (theirs, ours) if theirs and ours and theirs != ours else None


def spellings_of_split(split: str) -> list[str]:
    """The name as it was typed, then what other tools call that split."""
    plain = split.lower()
    return list(dict.fromkeys([split, plain, *(_VALIDATION if plain in _VALIDATION else ())]))


def match_names(names: Sequence[str], annotated: Sequence[str], origin: object) -> list[int | None]:
    """For each name, the index of the annotated name that it stands for, or None.

    Two names match if one path ends with the other, whatever their letter case and image suffix.
    The closest match wins. A tie is an error, as a guess could score the wrong image.
    `origin` is where the annotated names come from, for that message.
    """
    whole, tails = defaultdict(list), defaultdict(list)
    for index, name in enumerate(annotated):
        path, *shorter = _endings(name)
        whole[path].append(index)
        for tail in shorter:
            tails[tail].append(index)

    claims = defaultdict(list)
    for position, name in enumerate(names):
        endings = _endings(name)
        options = [whole.get(endings[0]), tails.get(endings[0]), *map(whole.get, endings[1:])]
        distance, found = next(((i, found) for i, found in enumerate(options) if found), (0, []))
        file_name = _file_name(name)
        alike = [index for index in found if _file_name(annotated[index]) == file_name]
        best = alike or found
        if len(best) > 1:
            raise SelsearchError(
                f"{name} could be {annotated[best[0]]} or {annotated[best[1]]} in {origin}. "
                "Give each image one entry, and a name with the folders that tell them apart."
            )
        if best:
            claims[best[0]].append(((distance, not alike), position))

    matches: list[int | None] = [None] * len(names)
    for index, rivals in claims.items():
        (closeness, position), *others = sorted(rivals)
        if others and others[0][0] == closeness:
            raise SelsearchError(
                f"Both {names[position]} and {names[others[0][1]]} could be {annotated[index]} "
                f"in {origin}. Use only the folder of images that was annotated."
            )
        matches[position] = index
    return matches


def _file_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def _parts(name: str) -> list[str]:
    """The folders and the stem of a path, in the spelling in which names are compared."""
    path = stem_of(unicodedata.normalize("NFC", name).strip().lower().replace("\\", "/"))
    return [part for part in path.split("/") if part not in ("", ".")] or [""]


def _endings(name: str) -> list[str]:
    """The path without its suffix, then the same with ever fewer of its leading folders."""
    parts = _parts(name)
    return ["/".join(parts[start:]) for start in range(len(parts))]
