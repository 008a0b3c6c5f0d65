"""`selsearch tune`"""

import math
from pathlib import Path

import click

from selsearch_cli.cli import options

_OPENING = "# Made by `selsearch tune`"


@click.command("tune")
@click.argument("images", type=options.FOLDER)
@options.voc
@options.coco
@options.output("The config to write.")
@click.option(
    "--grid",
    metavar="PRESET|FILE",
    help="A config whose strategies are the candidates.  [default: 1,344 built in]",
)
@click.option(
    "--objective",
    type=click.Choice(["mabo", "ar"]),
    default="mabo",
    show_default=True,
    help="What to raise: best overlap by class, or average recall.",
)
@click.option(
    "--max-boxes", type=click.IntRange(min=1),
    help="Budget of boxes an image, on average.  [default: 2500, unless --max-ms is given]",
)  # fmt: skip
@click.option(
    "--max-ms", type=click.FloatRange(min=0, min_open=True),
    help="Budget of milliseconds an image, on one core of this machine.",
)  # fmt: skip
@options.max_images(500)
@options.image_list
@options.include_ignored
@options.seed
@options.jobs
@options.overwrite
def command(
    images: Path,
    voc: Path | None,
    coco: Path | None,
    output: Path,
    grid: str | None,
    objective: str,
    max_boxes: int | None,
    max_ms: float | None,
    max_images: int,
    image_list: Path | None,
    include_ignored: bool,
    seed: int | None,
    jobs: int | None,
    overwrite: bool,
) -> None:
    """Find the best strategies for your images, within a budget.

    A fifth of the images is held out, and the result is shown on them beside the default preset.

    \b
    Examples:
      selsearch tune photos/ --coco instances.json -o mine.yaml
      selsearch tune photos/ --voc labels/ --max-boxes 1000 --max-ms 10 -o quick.yaml
      selsearch run photos/ -c mine.yaml -o proposals.h5
    """
    from selsearch_cli._support.files import atomic_write
    from selsearch_cli._support.guard import check_output
    from selsearch_cli.annotations import examples
    from selsearch_cli.annotations.opening import open_dataset
    from selsearch_cli.config import DEFAULT_PRESET, load_config
    from selsearch_cli.evaluation import trial
    from selsearch_cli.sources.listing import list_images
    from selsearch_cli.tuning import measurements as candidates
    from selsearch_cli.tuning import selection, strategies

    grid_config = load_config(grid or strategies.DEFAULT_GRID)
    sources = [coco, image_list, Path(grid) if grid else None]
    check_output(output, _OPENING.encode(), "a config made", sources, overwrite)
    budget = selection.Budget(max_boxes or (math.inf if max_ms else 2500), max_ms or math.inf)
    dataset, listing = open_dataset(voc, coco), list_images([images], image_list)
    drawn = examples.draw_examples(listing, dataset, max_images, seed or 0, include_ignored)
    tuning, held_out = examples.hold_out(drawn)

    measured = candidates.measure_candidates(grid_config, tuning, dataset, jobs)
    config = strategies.tune(grid_config, measured, tuning, dataset, objective, budget, jobs)
    with atomic_write(output) as draft:
        heading = f"{_OPENING} for {objective.upper()} on {len(tuning)} images.\n"
        draft.write_text(heading + config.to_yaml(), "utf-8")
    click.echo(f"Chose {len(config.hierarchies)} of {len(measured.strategies):,} strategies.")
    rivals = {DEFAULT_PRESET: load_config(), "tuned": config}
    click.echo(trial.comparison(rivals, held_out, dataset, jobs))
