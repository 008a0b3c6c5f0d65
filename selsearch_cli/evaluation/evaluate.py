"""`eval`: proposals and results files against annotations, as a table, figures and a plot."""

import logging
from collections.abc import Sequence
from pathlib import Path

from selsearch_cli.annotations.base import Annotations
from selsearch_cli.config import given
from selsearch_cli.errors import UsageError
from selsearch_cli.evaluation.methods import methods_of
from selsearch_cli.evaluation.scoring import score
from selsearch_cli.evaluation.table import score_table
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.proposals import check_selection, check_top
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)


def evaluate(
    files: Sequence[ProposalFile | str | Path],
    annotations: Annotations,
    *,
    regions: bool = False,
    combine: bool = False,
    at: Sequence[int] = (),
    top: int | None = None,
    min_confidence: float | None = None,
    max_overlap: float | None = None,
    max_area: float | None = None,
    plot: str | Path | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Measure how well proposals cover annotated objects, as ``selsearch eval`` does.

    Parameters
    ----------
    files : sequence of ProposalFile or path
        From `open_proposals`, or the paths of COCO results files.
    annotations : Annotations
        From `open_annotations`.
    combine : bool
        Score the files as one set, as ``--pool`` does, and not side by side.
    at : sequence of int
        Numbers of boxes to report on, besides 10, 100, 1000 and `top`.
    top, min_confidence, max_overlap, max_area : optional
        Score only the boxes that `Proposals.select` keeps. A result's confidence is its score.
    regions, plot, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        Its ``figures`` are those of ``--json``, and its ``text`` is the table.

    Examples
    --------
    >>> from selsearch_cli import open_annotations, open_proposals
    >>> with open_proposals("proposals.h5") as file:
    ...     evaluate([file], open_annotations(coco="instances.json")).figures["recall"]
    1.0
    """
    selection = given(
        **check_selection(
            min_confidence=min_confidence, max_overlap=max_overlap, max_area=max_area, top=top
        )
    )
    counts = [check_top(count) or 0 for count in (*at, selection.get("top", 10))]
    if not files or not all(counts):
        raise UsageError("Give at least one file, and numbers of boxes from 1.")
    inputs = [file if isinstance(file, ProposalFile) else Path(file) for file in files]
    if plot:
        from selsearch_cli.view import drawing, plots  # Matplotlib is slow to import

        drawing.check_picture(Path(plot), [*inputs, annotations], overwrite)
    methods = methods_of(inputs, annotations, regions, selection)
    all_scores = [
        score(group, annotations, regions=regions, at=counts)
        for group in ([methods] if combine else [[method] for method in methods])
    ]
    if any(set(scores.indices) != set(all_scores[0].indices) for scores in all_scores[1:]):
        log.warning("The files hold different images, so their figures are not comparable.")
    if plot:
        drawing.save_picture(Path(plot), plots.as_picture(plots.score_figure(all_scores)))
    summaries = [scores.summary() for scores in all_scores]
    figures = summaries[0] if len(summaries) == 1 else {"files": summaries}
    return Outcome(figures=figures, text=score_table(all_scores))
