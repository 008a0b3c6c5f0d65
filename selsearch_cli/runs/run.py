"""A run: plan, search what is missing into the journal, then write the output."""

import logging
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from selsearch_cli._support.files import claim, size_of
from selsearch_cli._support.guard import check_output
from selsearch_cli._support.text import count, in_units
from selsearch_cli.config import DEFAULT_PRESET, KEPT, ConfigSource, load_config
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.limits import core_count
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.progress import progress
from selsearch_cli.parallel.worker import Failure
from selsearch_cli.ranking.learned.semantic.backbone import prepare_workers
from selsearch_cli.runs.journal import Journal, frame_record
from selsearch_cli.runs.plan import Plan, make_plan
from selsearch_cli.runs.previous import (
    PROPOSALS,
    SPARE,
    keep_spare,
    open_previous,
    refuse_other_settings,
)
from selsearch_cli.runs.task import Search
from selsearch_cli.sources.containers import possible_containers
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.store.layout import FORMAT_VERSION, Header, Record, model_digest
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.summary import conclude
from selsearch_cli.store.writer import write_records

log = logging.getLogger(__name__)

MOST_WORTH_KEEPING = 1000  # masks, which take about the room of all hierarchies
SIZE_SAMPLE = 20  # images, after which the size of the whole is projected


def run(
    images: Listing,
    output: str | Path,
    config: ConfigSource = DEFAULT_PRESET,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    allow_failures: bool = False,
    prune: bool = False,
    overwrite: bool = False,
) -> Outcome:
    """Bring a proposals file up to date with some images, as ``selsearch run`` does.

    Parameters
    ----------
    images : Listing
        From `list_images`.
    output : path
        The HDF5 file to make, or to carry on with.
    config : str, path, dict or Config
        The settings of the search.
    jobs, scheduler, timeout, allow_failures, prune, overwrite : optional
        As the command's options. None of them changes a result.

    Returns
    -------
    Outcome
        The number of images, and the reason for each that failed.

    Examples
    --------
    >>> from selsearch_cli import list_images
    >>> run(list_images(["photos"]), "quick.h5", "turbo").failures
    {}
    """
    started, output, config = time.monotonic(), Path(output), load_config(config)
    config = replace(config, model=config.model and os.path.abspath(config.model))
    check_output(output, PROPOSALS, [images, config.file, config.model_path], overwrite)
    header = Header.new(
        config, folder=images.source.location, shard=images.shard, listing=images.digest
    )
    if config.regions == KEPT and (config.top or math.inf) > MOST_WORTH_KEEPING:
        log.warning(
            "--regions kept stores each box's mask, which for so many boxes is larger and slower "
            "than --regions all. Use it with a --top of %d or less.",
            MOST_WORTH_KEEPING,
        )
    cores = prepare_workers(config, jobs, remote=bool(scheduler))
    mapper = ImageMapper(cores, timeout or config.time_limit, scheduler)
    with claim(output) as folder, closing(Journal(folder)) as journal:
        with ExitStack() as stack:
            earlier = output if size_of(output) else folder / SPARE
            if (previous := open_previous(earlier, header, overwrite)) is not None:
                stack.enter_context(previous)
            _resume(journal, header, overwrite)
            plan = make_plan(images, previous, journal, cores, thorough=overwrite)
            _settle(plan, images, previous or journal, prune, overwrite)
            _announce(images, plan)
            try:
                n_found = _search(plan.to_search, images, header, journal, mapper, size_of(earlier))
                if not n_found and len(plan.to_search) == len(images) > plan.reasons["changed"]:
                    _keep_finished_work(output, images, journal)
                if earlier == output and _is_current(previous, header, images, plan, journal):
                    os.utime(output)
                else:
                    records = progress(
                        _records(images, previous, journal, plan), len(images), "Writing"
                    )
                    write_records(output, header, records, cores, folder)
            except KeyboardInterrupt:
                log.info("Finished images are kept in %s. The same command carries on.", folder)
                raise
        outcome = conclude(output, time.monotonic() - started)
        kept = {name: f"{why}; its stored boxes are kept" for name, why in plan.unreachable.items()}
        outcome = replace(outcome, failures={**kept, **outcome.failures})
        if outcome.exit_status(allow_failures):
            keep_spare(output, folder)
        else:
            (folder / SPARE).unlink(missing_ok=True)
        journal.delete()
    return outcome


def _settle(
    plan: Plan, images: Listing, stored: ProposalFile | Journal, prune: bool, overwrite: bool
) -> None:
    """Refuse a plan that would lose finished images unasked, or keep some that it cannot check."""
    if (lacking := plan.unlisted + plan.missing) and not (prune or overwrite):
        raise SelsearchError(
            f"{stored} holds {count(len(lacking), 'image')} that the inputs now lack, such as "
            f"{lacking[0]}. Check INPUT and --list, or pass --prune to drop them."
        )
    for name in () if prune else plan.unlisted:
        for container in possible_containers(name):
            if container in images.damaged:
                raise SelsearchError(
                    f"{stored} holds {name}, which is now out of reach: "
                    f"{images.image(container).problem}. "
                    f"Mend {container}, or pass --prune to drop such images."
                )
    if prune:
        plan.give_up_missing()
    earlier = stored.header if isinstance(stored, ProposalFile) else stored.header()
    if plan.unreachable and earlier and earlier.folder != images.source.location:
        name, reason = next(iter(plan.unreachable.items()))
        raise SelsearchError(
            f"{stored} was made from another folder, and {images.source.locate(name)} cannot be "
            f"read to see whether it is the same image: {reason}. "
            "Mend that, or choose another output."
        )


def _keep_finished_work(output: Path, images: Listing, journal: Journal) -> None:
    """When every image fails, the inputs are more likely out of reach than all bad."""
    try:
        with ProposalFile(output) as file:
            holds_work = len(file.failures) < len(file)
    except SelsearchError:
        return
    if images and holds_work:
        first = journal.read(images.names[0])
        journal.delete()
        raise SelsearchError(
            f"Every image failed, so {output} stays as it was. {first.name}: {first.error}"
        )


def _resume(journal: Journal, header: Header, overwrite: bool) -> None:
    stored = journal.header()
    if stored and not stored.differences(header):
        journal.load()
        return
    if stored:
        refuse_other_settings(journal.folder, stored, header, overwrite)
    journal.delete()


def _announce(images: Listing, plan: Plan) -> None:
    if images.n_skipped:
        log.info("Skipped %s.", count(images.n_skipped, "hidden or non-image file"))
    if n_dropped := len(plan.unlisted) + plan.reasons["missing"]:
        log.info("Dropping %s.", count(n_dropped, "stored image"))
    n_done = len(images) - len(plan.to_search) - len(plan.unreachable)
    if not plan.to_search:
        log.info("Nothing to search: %s up to date.", count(n_done, "image is", "images are"))
    elif plan.reasons["new"] == len(images):
        log.info("Searching %s.", count(len(images), "image"))
    else:
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in sorted(plan.reasons.items()))
        todo = count(len(plan.to_search), "image")
        log.info("Searching %s (%s); %s already done.", todo, reasons, f"{n_done:,}")


def _search(
    names: list[str],
    images: Listing,
    header: Header,
    journal: Journal,
    mapper: ImageMapper,
    kept: int,
) -> int:
    """Returns how many succeeded. `kept` is the old output's size, which the new one needs too."""
    spare_cores = 1 if mapper.scheduler else core_count(mapper.jobs) / max(len(names), 1)
    task = Search(header, threads=math.ceil(spare_cores))
    outcomes = mapper.attempt(
        task, images.only(names), "Searching", prepare=task.prepare, ordered=False
    )
    size_before, n_found = journal.size, 0
    with closing(outcomes):
        for done, (image, outcome) in enumerate(outcomes, 1):
            n_found += not isinstance(outcome, Failure)
            if model_digest(header.config) != header.model_digest:  # workers would load the new one
                raise SelsearchError(
                    f"{header.config.model_path} changed during the run. Put the old model back "
                    "to carry on, or pass --overwrite to start again."
                )
            if isinstance(outcome, Failure):
                outcome = frame_record(
                    Record(image.name, stamp=image.stamp, offset=image.offset, error=outcome.reason)
                )
            journal.append(header, outcome)
            if done == SIZE_SAMPLE:
                to_come = (journal.size - size_before) * (len(names) - done) // done
                # The journal and the new output hold each image once.
                _warn_of_space(journal.folder, 2 * to_come + journal.size + kept)
    return n_found


def _warn_of_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        log.warning(
            "This run may need %s more in %s, but %s is free. Free some space, or start again "
            "with --overwrite and store less: --top, --regions kept or --no-regions.",
            *(in_units(needed), folder.parent, in_units(free)),
        )


def _is_current(
    previous: ProposalFile | None, header: Header, images: Listing, plan: Plan, journal: Journal
) -> bool:
    """Whether nothing has changed, except that some images failed again in the same way."""
    return (
        previous is not None
        and previous.header == header
        and previous.format_version == FORMAT_VERSION
        and previous.names == images.names
        and not plan.new_stamps
        and all(_fails_alike(previous, journal.read(name)) for name in journal)
    )


def _fails_alike(previous: ProposalFile, record: Record) -> bool:
    position = previous.find(record.name)
    return (
        previous.failures.get(record.name) == record.error
        and previous.column("stamp")[position] == record.stamp
    )


def _records(
    images: Listing, previous: ProposalFile | None, journal: Journal, plan: Plan
) -> Iterator[Record]:
    kept: Iterator[Record] = iter(())
    if previous:
        wanted = {name for name in images.names if name not in journal}
        kept = previous.records(i for i, name in enumerate(previous.names) if name in wanted)
    for name in images.names:
        record = journal.read(name) if name in journal else next(kept)
        if name in plan.new_stamps:
            record = record._replace(stamp=plan.new_stamps[name], offset=images.image(name).offset)
        yield record
