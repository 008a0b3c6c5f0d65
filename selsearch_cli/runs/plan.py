"""Which images a run must search, given the work that is already there."""

import errno
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from selsearch_cli.parallel.progress import progress
from selsearch_cli.parallel.worker import Failure
from selsearch_cli.runs.journal import Journal
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.sources.source import UNKNOWN
from selsearch_cli.store.damage import damaged_images
from selsearch_cli.store.reader import ProposalFile

FEW_TO_COMPARE = 500  # fewer are read sooner than workers start


@dataclass
class Plan:
    """`reasons` counts why images are in `to_search`. The others are about finished images.

    `new_stamps` is for those that were touched but not changed. `unlisted` ones are no longer among
    the inputs, and `missing` ones are listed or linked, but gone. `unreachable` gives the reason
    for each that cannot be read now, the missing ones included; they keep their results.
    """

    to_search: list[str] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    new_stamps: dict[str, int] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, reason: str) -> None:
        self.to_search.append(name)
        self.reasons[reason] += 1

    def give_up_missing(self) -> None:
        for name in self.missing:
            del self.unreachable[name]
            self.add(name, "missing")


def make_plan(
    images: Listing, previous: ProposalFile | None, journal: Journal, jobs: int, thorough: bool
) -> Plan:
    """If `thorough`, stored images are unpacked to find damage, and not only checksummed."""
    images.prepare(
        ((name, stamp, at) for name, _, stamp, _, at in _stored(previous, journal)), jobs
    )
    plan = Plan()
    unseen = set(images.names)
    damaged = damaged_images(previous, thorough) if previous else set()
    touched: dict[str, tuple[int, int]] = {}  # the new stamp and the stored digest
    n_stored = max(len(journal), len(previous) if previous else 0)
    for name, error, stamp, digest, _ in progress(_stored(previous, journal), n_stored, "Checking"):
        if name not in unseen:
            plan.unlisted += [] if error else [name]
            continue
        unseen.remove(name)
        try:
            if error:
                plan.add(name, "failed before")
            elif name in damaged and name not in journal:
                plan.add(name, "damaged in the output")
            elif problem := (image := images.image(name)).problem:
                raise FileNotFoundError(errno.ENOENT, problem)
            elif (now := image.current_stamp()) != stamp or now == UNKNOWN:
                touched[name] = now, digest
        except OSError as cause:
            plan.unreachable[name] = cause.strerror or str(cause)
            plan.missing += [name] if isinstance(cause, FileNotFoundError) else []
    mapper = ImageMapper(jobs if len(touched) > FEW_TO_COMPARE else 1, timeout=None)
    compared = images.only(list(touched))
    for image, outcome in mapper.attempt(
        SourceImage.digest, compared, "Comparing touched files", ordered=False
    ):
        name = image.name
        if isinstance(outcome, Failure):
            plan.unreachable[name] = outcome.reason
        elif outcome == touched[name][1]:
            plan.new_stamps[name] = touched[name][0]
        else:
            plan.add(name, "changed")
    for name in filter(unseen.__contains__, images.names):
        plan.add(name, "new")
    return plan


def _stored(
    previous: ProposalFile | None, journal: Journal
) -> Iterator[tuple[str, str, int, int, int]]:
    """The name, error, stamp, digest and offset of each image's latest record."""
    for record in map(journal.read, journal):
        yield record.name, record.error, record.stamp, record.digest, record.offset
    if previous:
        stamps, digests, offsets = (
            map(int, previous.column(key)) for key in ("stamp", "digest", "offset")
        )
        rows = zip(previous.names, previous.errors, stamps, digests, offsets, strict=True)
        yield from (row for row in rows if row[0] not in journal)
