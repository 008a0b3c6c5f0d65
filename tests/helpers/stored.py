"""Proposals files with made-up contents."""

from selsearch_cli.sources.names import to_name
from selsearch_cli.store.layout import Header, Record
from selsearch_cli.store.writer import write_records


def store_proposals(path, found, folder=None, orientations=None):
    """`found` maps names to Proposals of one config. `folder` is where their images are."""
    config = next(iter(found.values())).config
    header = Header.new(config, folder=to_name(str(folder.absolute())) if folder else "")
    turns = orientations or {}
    records = (Record.of(n, found[n], orientation=turns.get(n, 1)) for n in sorted(found))
    write_records(path, header, records)
