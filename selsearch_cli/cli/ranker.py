"""`selsearch ranker`"""

from pathlib import Path

import click

from selsearch_cli.cli import options
from selsearch_cli.config import DEFAULT_PRESET, load_config


@click.group("ranker")
def command() -> None:
    """The model behind --rank learned."""


@command.command()
@click.argument("images", type=options.FOLDER)
@options.voc
@options.coco
@options.output("The model to write.")
@options.config("The search whose boxes it will rank.", DEFAULT_PRESET)
@options.max_images(5000)
@options.image_list
@options.include_ignored
@options.seed
@options.jobs
@options.overwrite
def train(
    images: Path,
    voc: Path | None,
    coco: Path | None,
    output: Path,
    config: str,
    max_images: int,
    image_list: Path | None,
    include_ignored: bool,
    seed: int | None,
    jobs: int | None,
    overwrite: bool,
) -> None:
    """Train a model that scores and adjusts boxes on your annotated images.

    Some images are held out, and the model is shown on them beside the consensus order.

    \b
    Examples:
      selsearch ranker train photos/ --coco instances.json -o ranker.h5
      selsearch run photos/ --rank learned --model ranker.h5 -o proposals.h5
    """
    from selsearch_cli._support.guard import check_replaceable
    from selsearch_cli.annotations import examples
    from selsearch_cli.annotations.opening import open_dataset
    from selsearch_cli.evaluation import trial
    from selsearch_cli.ranking.learned import model_file as ranker_file
    from selsearch_cli.ranking.learned import training as ranker
    from selsearch_cli.sources.listing import list_images

    search = load_config(config, rank="consensus")
    check_replaceable(output, ranker_file.KIND, [coco, image_list, Path(config)], overwrite)
    dataset, listing = open_dataset(voc, coco), list_images([images], image_list)
    drawn = examples.draw_examples(listing, dataset, max_images, seed or 0, include_ignored)
    training, held_out = examples.hold_out(drawn)

    network = ranker.train_ranker(search, training, dataset, seed or 0, jobs)
    trained_on = f"{len(training):,} images of {dataset.source.resolve().name}"
    ranker_file.save_ranker(output, network, search.to_yaml(), trained_on)
    rivals = {"consensus": search, "learned": load_config(search, rank="learned", model=output)}
    click.echo(f"Trained on {trained_on}.\n{trial.comparison(rivals, held_out, dataset, jobs)}")
