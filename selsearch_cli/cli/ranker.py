"""`selsearch ranker`"""

from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Group
from selsearch_cli.config import DEFAULT_PRESET, MODELS


@click.group("ranker", cls=Group)
def command() -> None:
    """The models behind --rank learned and --rank semantic."""


@command.command()
@options.listing
@options.annotations()
@options.output("The model to write.")
@options.config("The search whose boxes it will rank.", DEFAULT_PRESET)
@click.option(
    "--rank",
    type=click.Choice(tuple(MODELS), case_sensitive=False),
    help="The order to train.  [default: the config's if it has a model, or learned]",
)
@options.object_size
@options.max_images(5000)
@options.seed
@options.jobs
@options.allow_failures
@options.overwrite
def train(**given: Any) -> Any:
    """Train a model that scores and adjusts boxes on your annotated images.

    Some images are held out, and the model is shown on them beside the consensus order.

    \b
    Examples:
      selsearch ranker train photos/ --coco instances.json -o ranker.h5
      selsearch run photos/ --model ranker.h5 -o proposals.h5
      selsearch ranker train photos/ --coco instances.json --rank semantic -o semantic.h5
      selsearch run photos/ --rank semantic --model semantic.h5 -o proposals.h5
    """
    return options.call("ranking.learned.training.train_ranker", **given)
