"""Outputs that are folders of files. Files are added and replaced, and none is ever removed."""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from selsearch_cli._support.files import claim, drafting
from selsearch_cli._support.guard import Input, Kind, check_output, check_writable
from selsearch_cli.errors import SelsearchError

MANIFEST = ".selsearch-export"  # the checksum of each file that we wrote, by its relative path


@contextmanager
def folder_output(output: Path, inputs: Sequence[Input], overwrite: bool) -> Iterator[Path]:
    """Yield an empty draft folder, whose files go into `output` if the block succeeds."""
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

        def is_ours(path: Path) -> bool:
            name = path.relative_to(output).as_posix()
            there = _checksum(path)
            known[name] = [there] if there in (written[name], *known.get(name, ())) else []
            return bool(known[name])

        for name, checksum in written.items():
            check_output(output / name, Kind("a file", is_ours), inputs, overwrite)
            known[name] = [*known.get(name, [])[-1:], checksum]
        # The manifest goes first and lists both contents, so a kill leaves no file unaccounted for.
        (draft / MANIFEST).write_text(json.dumps(known))
        for name in (MANIFEST, *written):
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(output / name)


def _read_manifest(folder: Path) -> dict[str, list[int]]:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _checksum(path: Path) -> int:
    return zlib.crc32(os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes())
