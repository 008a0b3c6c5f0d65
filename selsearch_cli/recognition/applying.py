"""Applying a model to many images, resumably: what `detector run` and `parts run` both do.

A recogniser subclasses `Finder`, and its command is one call of `apply_model`. Each image's `Found`
goes to a `runs.journal` beside the output, with the fingerprint of the image's bytes, under a
header that holds the digest of the model. After an interruption `runs.plan` says which images are
new or changed, and only those are looked at. `results` then writes the output from the journal.

Both recognisers have the same Python interface, which the package exports:

=====  ====================================================================================
Train  ``train_NAME(data, output, ...)`` writes a model file, and returns an `Outcome`
Load   ``load_NAME(path)`` returns the model
Save   ``model.save(path)``
Apply  ``model.detect(image, top=...)`` takes what `propose` takes, and gives the objects,
       best first. ``run_NAME(model_path, images, output, format=..., annotations=...)``
       takes a `Listing`, and returns an `Outcome`
=====  ====================================================================================
"""

import logging
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from selsearch_cli._support.files import claim, sha256_of
from selsearch_cli._support.hdf5 import software
from selsearch_cli._support.text import count
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.limits import core_count
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.worker import Failure
from selsearch_cli.recognition.finder import Finder
from selsearch_cli.recognition.results import OWN_FORMAT, results_writer
from selsearch_cli.runs.journal import Journal, frame_record
from selsearch_cli.runs.plan import make_plan
from selsearch_cli.search import ALGORITHM_VERSION
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.store.layout import Record

log = logging.getLogger(__name__)

_WRITTEN = "written"  # a file that marks a journal whose results are all in the output


def apply_model(
    finder: Finder,
    images: Listing,
    output: str | Path,
    *,
    format: str = OWN_FORMAT,
    annotations: Annotations | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write what `finder` finds in `images`, in one of `results.RESULT_FORMATS`.

    `annotations` choose among the images, and give the ids that COCO results need. The journal
    stays while any image fails, so that the same command tries only those again.
    """
    output, mapper = Path(output), ImageMapper(jobs)
    writer = results_writer(format, finder, images, output, annotations, overwrite)
    images, header = writer.images, _Header.of(finder)
    with claim(output) as folder, closing(Journal(folder)) as journal:
        _resume(journal, header, overwrite)
        try:
            failed = _find_missing(finder, images, journal, header, mapper)
            mapper.failures = {str(images.image(name)): why for name, why in failed.items()}
            if not (names := [name for name in images.names if name not in failed]):
                first = failed[images.names[0]]
                raise SelsearchError(f"Every image failed. The first: {first}")
            writer.write(names, journal, mapper)
        except KeyboardInterrupt:
            log.info("Finished images are kept in %s. The same command carries on.", folder)
            raise
        if mapper.failures:
            (folder / _WRITTEN).touch()
        else:
            journal.delete()
    return mapper.outcome(len(images))


@dataclass(frozen=True)
class _Header:
    """All that decides a result, apart from its image."""

    settings: dict[str, Any]

    @classmethod
    def of(cls, finder: Finder) -> _Header:
        digests = {name: sha256_of(path) for name, path in finder.files.items()}
        return cls({**digests, **finder.options, "software": f"{software()}/{ALGORITHM_VERSION}"})

    def attributes(self) -> dict[str, Any]:
        return self.settings


def _resume(journal: Journal, header: _Header, overwrite: bool) -> None:
    stored, mark = journal.attributes(), journal.folder / _WRITTEN
    if stored == header.settings:
        journal.load()
    elif stored is None or overwrite or mark.exists():
        journal.delete()
    else:
        keys = header.settings | stored
        other = next(key for key in keys if stored.get(key) != header.settings.get(key))
        raise SelsearchError(
            f"{journal} holds unfinished work, which differs from this in its {other}. Repeat "
            "that command, choose another output, or pass --overwrite to start again."
        )
    mark.unlink(missing_ok=True)


def _find_missing(
    finder: Finder, images: Listing, journal: Journal, header: _Header, mapper: ImageMapper
) -> dict[str, str]:
    """Bring the journal up to date. Returns why each image failed, by name.

    Failures are not journalled, so an image that is out of reach for a while keeps its result.
    """
    plan = make_plan(images, None, journal, core_count(mapper.jobs), thorough=False)
    if n_done := len(images) - len(plan.to_search) - len(plan.unreachable):
        log.info("%s already done.", count(n_done, "image is", "images are"))
    failed, missing = dict(plan.unreachable), images.only(plan.to_search)
    outcomes = mapper.attempt(
        partial(_frame, finder), missing, "Detecting", prepare=finder.prepare, ordered=False
    )
    with closing(outcomes):
        for image, outcome in outcomes:
            if isinstance(outcome, Failure):
                failed[image.name] = outcome.reason
            else:
                journal.append(header, outcome)
    return dict(sorted(failed.items()))


def _frame(finder: Finder, image: SourceImage) -> bytes:
    decoded, fingerprint = image.read()
    height, width = decoded.pixels.shape[:2]
    found = finder.find(decoded.pixels, image, fingerprint.digest)
    record = Record(
        image.name, width, height, decoded.orientation, offset=image.offset,
        regions=found.packed(), **fingerprint._asdict(),
    )  # fmt: skip
    return frame_record(record)
