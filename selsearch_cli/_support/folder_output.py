"""Outputs that are folders of files. No file that we did not write is ever removed."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from selsearch_cli._support.files import claim, drafting
from selsearch_cli._support.guard import Input, Kind, check_output, check_writable
from selsearch_cli.errors import SelsearchError

MANIFEST = ".selsearch-export"  # the checksum of each file that we wrote, by its relative path


@contextmanager
def folder_output(
    output: Path,
    inputs: Sequence[Input],
    overwrite: bool,
    outdated: Callable[[list[str]], Iterable[str]] = lambda earlier: (),
) -> Iterator[Path]:
    """Yield an empty draft folder, whose files go into `output` if the block succeeds.

    `outdated` takes the names of the files that we wrote earlier and not now, and gives those to
    remove. One that has been edited since is kept.
    """
    if output.exists() and not output.is_dir():
        raise SelsearchError(f"{output} is a file, and this output is a folder. Name a folder.")
    check_writable(output / MANIFEST)
    with ExitStack() as stack:
        # A folder that exists may be a mount point, so the draft then lies inside it.
        inside = stack.enter_context(claim(output, output / ".draft")) if output.exists() else None
        draft = stack.enter_context(drafting(output, inside))
        draft.mkdir()
        yield draft
        written = {
            path.relative_to(draft).as_posix(): _checksum(path)
            for path in draft.rglob("*")
            if not path.is_dir()
        }
        if not inside:
            (draft / MANIFEST).write_text(
                json.dumps({name: [one] for name, one in written.items()})
            )
            draft.rename(os.path.realpath(output))
            return
        known = _read_manifest(output)

        @cache
        def is_ours(path: Path) -> bool:
            name = path.relative_to(output).as_posix()
            there = _checksum(path)
            known[name] = [there] if there in (written.get(name), *known.get(name, ())) else []
            return bool(known[name])

        earlier = [name for name in known if name not in written and (output / name).is_file()]
        unwanted = [name for name in outdated(earlier) if is_ours(output / name)]
        foreign = [one for name in written if (one := output / name).is_file() and not is_ours(one)]
        at_risk = _among(foreign, inputs)
        for name, checksum in written.items():
            check_output(output / name, Kind("a file", is_ours), at_risk, overwrite)
            known[name] = [*known.get(name, [])[-1:], checksum]
        # The guard lets an empty file go, but an empty label file says "no objects here".
        if foreign and not overwrite:
            raise SelsearchError(
                f"{foreign[0]} is empty, and not as selsearch made it. Replace it with --overwrite."
            )
        # The manifest goes first and lists both contents, so a kill leaves no file unaccounted for.
        (draft / MANIFEST).write_text(json.dumps(known))
        for name in (MANIFEST, *written):
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(output / name)
        for name in unwanted:
            (output / name).unlink()


def _among(paths: list[Path], inputs: Sequence[Input]) -> list[Path]:
    """One of the inputs' files that is among `paths`, if any is. Each is looked at only once."""
    identities = {(status.st_dev, status.st_ino) for status in map(os.stat, paths)}
    for given in inputs if paths else ():
        for path in filter(None, [given] if isinstance(given, Path | None) else given.files()):
            with suppress(OSError):
                status = os.stat(path)
                if (status.st_dev, status.st_ino) in identities:
                    return [Path(path)]
    return []


def _read_manifest(folder: Path) -> dict[str, list[int]]:
    try:
        known = dict(json.loads((folder / MANIFEST).read_bytes()))
        # It may have come with a downloaded folder, so it has no say over files outside.
        return {name: known[name] for name in known if not {"..", "/"} & set(Path(name).parts)}
    except FileNotFoundError, ValueError, TypeError:
        return {}


def _checksum(path: Path) -> int:
    return zlib.crc32(os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes())
