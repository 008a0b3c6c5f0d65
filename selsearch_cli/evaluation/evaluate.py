"""`eval`: proposals files against annotations, as a table, figures and a plot."""

import logging
from collections.abc import Sequence
from pathlib import Path

from selsearch_cli.annotations.base import Annotations
from selsearch_cli.evaluation.scoring import score_files
from selsearch_cli.evaluation.table import score_table
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)


def evaluate(
    files: Sequence[ProposalFile],
    annotations: Annotations,
    *,
    regions: bool = False,
    combine: bool = False,
    include_ignored: bool = False,
    plot: str | Path | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Measure how well proposals cover annotated objects, as ``selsearch eval`` does.

    Parameters
    ----------
    files : sequence of ProposalFile
        From `open_proposals`.
    annotations : Annotations
        From `open_annotations`.
    combine : bool
        Score the files as one set, as ``--pool`` does, and not side by side.
    regions, include_ignored, plot, overwrite : optional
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
    if plot:
        from selsearch_cli.view import drawing, plots  # Matplotlib is slow to import

        drawing.check_picture(Path(plot), [*files, annotations], overwrite)
    all_scores = [
        score_files(group, annotations, regions=regions, include_ignored=include_ignored)
        for group in ([files] if combine else [[file] for file in files])
    ]
    if any(set(scores.indices) != set(all_scores[0].indices) for scores in all_scores[1:]):
        log.warning("The files hold different images, so their figures are not comparable.")
    if plot:
        drawing.save_picture(Path(plot), plots.as_picture(plots.score_figure(all_scores)))
    summaries = [scores.summary() for scores in all_scores]
    figures = summaries[0] if len(summaries) == 1 else {"files": summaries}
    return Outcome(figures=figures, text=score_table(all_scores))
