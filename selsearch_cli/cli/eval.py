"""`selsearch eval`."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path

import click

from selsearch_cli.cli import options

log = logging.getLogger(__name__)


@click.command("eval")
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="FILE.h5...")
@options.voc
@options.coco
@click.option("--regions", is_flag=True, help="Score every stored region against object masks.")
@click.option("--pool", is_flag=True, help="Score the files as one set, not side by side.")
@options.include_ignored
@click.option("--plot", type=options.OUTPUT_FILE, help="Draw the curves into this picture.")
@options.as_json
def command(
    files: tuple[Path, ...],
    voc: Path | None,
    coco: Path | None,
    regions: bool,
    pool: bool,
    include_ignored: bool,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Measure how well proposals cover annotated objects.

    Each object takes the box that overlaps it most. MABO is that overlap, averaged within each
    class and then over classes. Recall is the share of objects with an overlap of 0.5 or more.
    AR@n is recall with the first n boxes, averaged over the thresholds 0.50, 0.55 ... 0.95.

    \b
    Examples:
      selsearch eval proposals.h5 --voc VOC2007
      selsearch eval fast.h5 quality.h5 --coco instances.json --plot recall.png
      selsearch eval proposals.h5 --voc VOC2007 --regions --json
    """
    from selsearch_cli.annotations.opening import open_dataset
    from selsearch_cli.evaluation.scoring import score_files
    from selsearch_cli.evaluation.table import score_table
    from selsearch_cli.store.reader import open_proposals

    if plot:
        from selsearch_cli.view import drawing, plots

        drawing.check_picture_path(plot)
    with ExitStack() as stack:
        opened = [stack.enter_context(open_proposals(path)) for path in files]
        dataset = open_dataset(voc, coco)
        all_scores = [
            score_files(group, dataset, regions=regions, include_ignored=include_ignored)
            for group in ([opened] if pool else [[file] for file in opened])
        ]
    if any(set(scores.indices) != set(all_scores[0].indices) for scores in all_scores[1:]):
        log.warning("The files hold different images, so their figures are not comparable.")
    if as_json:
        summaries = [scores.summary() for scores in all_scores]
        click.echo(json.dumps(summaries[0] if len(summaries) == 1 else {"files": summaries}))
    else:
        click.echo(score_table(all_scores))
    if plot:
        drawing.save_picture(plot, plots.as_picture(plots.score_figure(all_scores)))
