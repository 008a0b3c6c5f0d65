"""From the INPUT arguments, which may be paths, URLs and patterns, to a source and names in it."""

import glob
import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.sources.containers import is_container
from selsearch_cli.sources.folder import Folder, absolute
from selsearch_cli.sources.names import is_image, is_url, to_name
from selsearch_cli.sources.source import Source

MAX_EXPANSIONS = 1_000_000


def open_source(location: str | Path) -> Source:
    """The source at a URL, or at a path as a user gives it."""
    if not is_url(location):
        return Folder.at(location)
    from selsearch_cli.sources.remote import Remote, split_url

    shown, full = split_url(str(location))
    return Remote(shown, {"": full} if full else {})


def resolve_inputs(inputs: Sequence[str | Path]) -> tuple[Source, dict[str, str]]:
    """The inputs' common parent, and the kind, "file" or "folder", of each by its name there."""
    if isinstance(inputs, str | Path):
        inputs = [inputs]
    spelt = [one for given in inputs for one in _expanded(str(given))]
    if len(set(map(is_url, spelt))) != 1:
        raise UsageError("Give one or more inputs, which are all paths or all URLs.")
    source: Source
    if is_url(spelt[0]):
        from selsearch_cli.sources.remote import resolve_urls

        source, names = resolve_urls(spelt)
    else:
        paths = [absolute(Path(one)) for one in spelt]
        root = os.path.commonpath([one if one.is_dir() else one.parent for one in paths])
        source, names = Folder.at(root), [to_name(os.path.relpath(one, root)) for one in paths]
    names = [name.removeprefix(".") if name == "." else name for name in names]
    source.look_up([name for name in names if name])
    kinds = {name: source.kind(name) or "" for name in names}
    for name in (name for name, kind in kinds.items() if not kind):
        raise SelsearchError(
            f"{source.locate(name)}: no such file or folder. Give a folder of images."
        )
    return source, kinds


def _expanded(given: str) -> Iterator[str]:
    """What a shell would make of a pattern. A path that exists stands for itself."""
    import bracex

    if os.path.lexists(given):
        yield given
        return
    try:
        variants = bracex.expand(given, keep_escapes=True, limit=MAX_EXPANSIONS)
    except bracex.ExpansionLimitException:
        raise UsageError(f"A pattern stands for over {MAX_EXPANSIONS:,} inputs.") from None
    for variant in variants:
        # In a web address, a question mark starts the query, and brackets hold an IPv6 host.
        is_web = variant.lower().startswith(("http://", "https://"))
        is_pattern = "*" in variant.partition("?")[0] if is_web else glob.has_magic(variant)
        if not is_pattern or os.path.lexists(variant):
            yield variant
            continue
        parts = variant.split("/")
        depth = next(i for i, part in enumerate(parts) if glob.has_magic(part))
        fixed, pattern = posixpath.join("/".join(parts[:depth]), ""), "/".join(parts[depth:])
        source = open_source(fixed or ("/" if variant.startswith("/") else "."))
        # A pattern such as `*` also fits the sidecar files beside the images.
        found = [
            name
            for name in sorted(source.glob(to_name(pattern)))
            if is_image(name) or is_container(name) or source.kind(name) == "folder"
        ]
        if not found:
            raise SelsearchError(f"No image, container or folder in {source} fits {pattern}.")
        yield from map(source.address, found)
