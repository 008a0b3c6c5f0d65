"""Pairing image names with annotated names, which often start at another folder."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import IMAGE_SUFFIXES


def match_names(names: Sequence[str], annotated: Sequence[str], source: Path) -> list[int | None]:
    """For each name, the index of the annotated name that it stands for, or None.

    Two names match if one path ends with the other, whatever their letter case and image suffix.
    The closest match wins. A tie is an error, as a guess could score the wrong image.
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
                f"{name} could be {annotated[best[0]]} or {annotated[best[1]]} in {source}. "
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
                f"in {source}. Use only the folder of images that was annotated."
            )
        matches[position] = index
    return matches


def _file_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def _endings(name: str) -> list[str]:
    """The path without its suffix, then the same with ever fewer of its leading folders."""
    path = unicodedata.normalize("NFC", name).strip().lower().replace("\\", "/")
    stem, dot, suffix = path.rpartition(".")
    path = stem if dot + suffix in IMAGE_SUFFIXES else path
    parts = [part for part in path.split("/") if part not in ("", ".")] or [""]
    return ["/".join(parts[start:]) for start in range(len(parts))]
