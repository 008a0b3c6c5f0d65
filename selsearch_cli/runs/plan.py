"""Which images a run must search, given the work that is already there."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from selsearch_cli.parallel.pool import try_each
from selsearch_cli.parallel.progress import progress
from selsearch_cli.runs.journal import Journal
from selsearch_cli.runs.task import digest_of, stamp_of
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.names import to_path
from selsearch_cli.store.reader import ProposalFile

FEW_TO_COMPARE = 500  # fewer are read sooner than workers start


@dataclass
class Plan:
    """`reasons` counts why images are in `to_search`. `new_stamps` is for files that were touched
    but not changed. `dropped` names finished images that are no longer among the inputs."""

    to_search: list[str] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    new_stamps: dict[str, int] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)

    def add(self, name: str, reason: str) -> None:
        self.to_search.append(name)
        self.reasons[reason] += 1


def make_plan(listing: Listing, previous: ProposalFile | None, journal: Journal, jobs: int) -> Plan:
    plan = Plan()
    unseen = set(listing.names)
    stored_digests: dict[str, int] = {}
    root = f"{listing.root}/"
    n_stored = max(len(journal), len(previous) if previous else 0)
    for name, error, stamp, digest in progress(_stored(previous, journal), n_stored, "Checking"):
        if name not in unseen:
            plan.dropped += [] if error else [name]
            continue
        unseen.remove(name)
        if error:
            plan.add(name, "failed before")
            continue
        try:
            now = stamp_of(os.stat(root + to_path(name)))
        except OSError:  # listed, or a link, but gone
            plan.dropped.append(name)
            plan.add(name, "changed")
            continue
        if now != stamp:
            plan.new_stamps[name], stored_digests[name] = now, digest
    for name, digest_now in try_each(
        lambda name: digest_of(root + to_path(name)),
        list(stored_digests),
        jobs=jobs if len(stored_digests) > FEW_TO_COMPARE else 1,
        label="Comparing touched files",
    ):
        if digest_now != stored_digests[name]:
            del plan.new_stamps[name]
            plan.add(name, "changed")
    for name in filter(unseen.__contains__, listing.names):
        plan.add(name, "new")
    return plan


def _stored(previous: ProposalFile | None, journal: Journal) -> Iterator[tuple[str, str, int, int]]:
    """The name, error, stamp and digest of each image's latest record."""
    for record in map(journal.read, journal):
        yield record.name, record.error, record.stamp, record.digest
    if previous:
        stamps, digests = (map(int, previous.column(key)) for key in ("stamp", "digest"))
        rows = zip(previous.names, previous.errors, stamps, digests, strict=True)
        yield from (row for row in rows if row[0] not in journal)
