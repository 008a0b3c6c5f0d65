"""A run: plan, search what is missing into the journal, then write the output."""

import logging
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
from tqdm import tqdm

from selsearch_cli._support.guard import check_not_input
from selsearch_cli.config import Config
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import MAX_PIXELS
from selsearch_cli.parallel.failures import report_failures
from selsearch_cli.parallel.pool import IMAGE_TIMEOUT, Failure, core_count, try_each
from selsearch_cli.parallel.progress import progress
from selsearch_cli.runs.journal import Journal, frame_record
from selsearch_cli.runs.plan import Plan, make_plan
from selsearch_cli.runs.previous import (
    SPARE,
    claim,
    keep_spare,
    open_previous,
    refuse_other_settings,
    size_of,
)
from selsearch_cli.runs.task import Search
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.names import to_name
from selsearch_cli.store.layout import Header, Record, model_digest
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.summary import count, count_reduced, in_units
from selsearch_cli.store.writer import write_records

log = logging.getLogger(__name__)

SIZE_SAMPLE = 20  # images, after which the size of the whole is projected


@dataclass(frozen=True)
class Options:
    """How a run goes about its work. None of this changes a result."""

    jobs: int | None = None
    scheduler: str | None = None
    timeout: float | None = None
    allow_failures: bool = False
    prune: bool = False
    overwrite: bool = False


def run(listing: Listing, config: Config, output: Path, options: Options) -> int:
    """Bring `output` up to date with the listed images. Returns the exit status."""
    if config.model:
        config = replace(config, model=os.path.abspath(config.model))
    header = Header.new(
        config, folder=to_name(str(listing.root)), shard=listing.shard, listing=listing.digest
    )
    options = replace(options, jobs=(cores := core_count(options.jobs)))
    started = time.monotonic()
    if not h5py.is_hdf5(output):  # which no image is; this spares a rerun a look at each
        check_not_input(output, map(listing.path, listing.names))
    with claim(output) as folder, closing(Journal(folder)) as journal:
        with ExitStack() as stack:
            source = output if size_of(output) else folder / SPARE
            if (previous := open_previous(source, header, options.overwrite)) is not None:
                stack.enter_context(previous)
            _resume(journal, folder, header, options.overwrite)
            plan = make_plan(listing, previous, journal, cores)
            if plan.dropped and not (options.prune or options.overwrite):
                raise SelsearchError(
                    f"{source if previous else folder} holds {count(len(plan.dropped), 'image')} "
                    f"that the inputs now lack, such as {plan.dropped[0]}. "
                    "Check INPUT and --list, or pass --prune to drop them."
                )
            _announce(listing, plan)
            try:
                _search(plan.to_search, header, journal, folder, options, size_of(source))
                if source == output and _is_current(previous, header, listing, plan, journal):
                    os.utime(output)
                else:
                    records = _records(listing, previous, journal, plan)
                    shown = progress(records, len(listing), "Writing")
                    write_records(output, header, shown, cores, folder)
            except KeyboardInterrupt:
                log.info("Finished images are kept in %s. The same command carries on.", folder)
                raise
        status = conclude(output, options.allow_failures, time.monotonic() - started)
        if status:
            keep_spare(output, folder)
        else:
            (folder / SPARE).unlink(missing_ok=True)
        journal.delete()
    return status


def conclude(output: Path, allow_failures: bool, seconds: float) -> int:
    """Say what a finished file holds. Returns the exit status."""
    with ProposalFile(output) as file:
        log.info(
            "%s: %s, %s, %s, in %s.",
            output,
            count(len(file), "image"),
            count(int(file.box_counts.sum()), "box", "boxes"),
            in_units(size_of(output)),
            f"{seconds:.1f} s" if seconds < 60 else tqdm.format_interval(seconds),
        )
        if reduced := count_reduced(file):
            log.info(
                "%s reduced to %g megapixels for the search; boxes are in full-size pixels.",
                count(reduced, "image was", "images were"),
                file.config.max_megapixels,
            )
        return report_failures(file.failures, len(file), allow_failures)


def _resume(journal: Journal, folder: Path, header: Header, overwrite: bool) -> None:
    stored = journal.header()
    if stored and not stored.differences(header):
        journal.load()
        return
    if stored:
        refuse_other_settings(folder, stored, header, overwrite)
    journal.delete()


def _announce(listing: Listing, plan: Plan) -> None:
    if listing.n_skipped:
        log.info("Skipped %s.", count(listing.n_skipped, "hidden or non-image file"))
    if plan.dropped:
        log.info("Dropping %s.", count(len(plan.dropped), "stored image"))
    n_done = len(listing) - len(plan.to_search)
    if not plan.to_search:
        log.info("Nothing to search: %s up to date.", count(n_done, "image is", "images are"))
    elif plan.reasons["new"] == len(listing):
        log.info("Searching %s.", count(len(listing), "image"))
    else:
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in sorted(plan.reasons.items()))
        todo = count(len(plan.to_search), "image")
        log.info("Searching %s (%s); %s already done.", todo, reasons, f"{n_done:,}")


def _search(
    names: list[str], header: Header, journal: Journal, folder: Path, options: Options, kept: int
) -> None:
    """`kept` is the size of the old output, most of which the new one will hold too."""
    if not names:
        return
    timeout = options.timeout or _time_limit(header.config)
    if options.scheduler:
        from selsearch_cli.parallel.cluster import try_each_on_cluster

        task = Search(header)
        outcomes = try_each_on_cluster(task, names, options.scheduler, timeout, task.prepare)
    else:
        task = Search(header, threads=math.ceil(core_count(options.jobs) / len(names)))
        outcomes = try_each(
            task, names, jobs=options.jobs, timeout=timeout, prepare=task.prepare, ordered=False
        )
    size_before = journal.size
    with closing(outcomes):
        for done, (name, outcome) in enumerate(progress(outcomes, len(names), "Searching"), 1):
            if model_digest(header.config) != header.model_digest:  # workers would load the new one
                raise SelsearchError(
                    f"{header.config.model_path} changed during the run. Put the old model back "
                    "to carry on, or pass --overwrite to start again."
                )
            if isinstance(outcome, Failure):
                outcome = frame_record(Record(name, error=outcome.reason))
            journal.append(header, outcome)
            if done == SIZE_SAMPLE:
                to_come = (journal.size - size_before) * (len(names) - done) // done
                _warn_of_space(folder, 2 * to_come + journal.size + kept)  # journal, then output


def _time_limit(config: Config) -> float:
    """A second for each hierarchy and megapixel is over twenty times what a search needs."""
    return IMAGE_TIMEOUT + len(config.hierarchies) * (config.max_megapixels or MAX_PIXELS / 1e6)


def _warn_of_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        log.warning(
            "This run may need %s more in %s, but %s is free. "
            "Free some space, or store less with --no-regions or --top.",
            *(in_units(needed), folder.parent, in_units(free)),
        )


def _is_current(
    previous: ProposalFile | None, header: Header, listing: Listing, plan: Plan, journal: Journal
) -> bool:
    """Whether nothing has changed, except that some images failed again in the same way."""
    return (
        previous is not None
        and previous.header == header
        and previous.names == listing.names
        and not plan.new_stamps
        and all(previous.failures.get(name) == journal.read(name).error for name in journal)
    )


def _records(
    listing: Listing, previous: ProposalFile | None, journal: Journal, plan: Plan
) -> Iterator[Record]:
    kept: Iterator[Record] = iter(())
    if previous:
        wanted = {name for name in listing.names if name not in journal}
        kept = previous.records(i for i, name in enumerate(previous.names) if name in wanted)
    for name in listing.names:
        record = journal.read(name) if name in journal else next(kept)
        yield record._replace(stamp=plan.new_stamps[name]) if name in plan.new_stamps else record
