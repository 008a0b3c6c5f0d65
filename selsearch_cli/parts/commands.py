"""The functions behind `selsearch parts train`, `show` and `eval`."""

import logging
import math
from functools import partial
from pathlib import Path

from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parts.evaluation import as_table, evaluate, half_splits, train_on_each
from selsearch_cli.parts.examples import read_examples
from selsearch_cli.parts.model import KIND, PartModel, Recipe, load_parts, warm_up
from selsearch_cli.parts.pictures import findings_sheet, patches_sheet
from selsearch_cli.parts.training import calibrated, train
from selsearch_cli.parts.truth import read_boxes, true_boxes_of
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.view.drawing import check_picture, save_picture

log = logging.getLogger(__name__)

MOST_EXAMPLES = 2000  # from each folder
_MOST_SEARCHED = 300  # background images, for the threshold


def train_parts(
    objects: Listing,
    background: Listing,
    output: str | Path,
    *,
    appearance: str = "topic",
    inference: str = "variational",
    seed: int = 0,
    max_images: int = MOST_EXAMPLES,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Learn an object class with no boxes, as ``selsearch parts train`` does.

    Parameters
    ----------
    objects, background : Listing
        From `list_images`: images that hold the object somewhere, and images that do not.
    output : path
        The model file to write, for `load_parts` and `run_parts`.
    appearance : {"topic", "gaussian"}
        A part is a mix of visual words, or one Gaussian.
    inference : {"variational", "exact"}
        The learner: mean-field, or exact EM.
    seed : int
        One seed gives one model, with any number of jobs.
    max_images : int
        The most images to draw from each listing.
    jobs, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        The number of images, and the reason for each that failed.

    Examples
    --------
    >>> from selsearch_cli import list_images
    >>> train_parts(list_images(["cups"]), list_images(["gravel"]), "cups.h5", jobs=1).n_images
    12
    """
    check_output(Path(output), Kind.versioned(KIND), [objects, background], overwrite)
    recipe, mapper = Recipe(appearance, inference, seed).checked(), ImageMapper(jobs)
    examples = read_examples(objects, background, max_images, seed, mapper)
    model = train(examples.objects, examples.background, recipe)
    # These are searched uncropped, as the images that the model will be run on are.
    names = examples.background_images.names
    searched = background.only(names[:: math.ceil(len(names) / _MOST_SEARCHED)])
    scores = mapper.map(
        partial(_best_score, model), searched, "Threshold", prepare=partial(warm_up, model)
    )
    calibrated(model, [score for _, score in scores]).save(output)
    log.info(
        "Learnt in %d rounds; %d of the %d parts make up the object. Wrote %s.",
        len(model.free_energy), model.is_object.sum(), len(model.is_object), output,
    )  # fmt: skip
    return mapper.outcome(examples.n_tried)


def show_parts(
    model: str | Path,
    images: Listing,
    output: str | Path,
    *,
    patches: bool = False,
    count: int = 12,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Draw the parts in `count` evenly spread images, or each part's best `patches` in all."""
    check_picture(Path(output), [Path(model), images], overwrite)
    mapper, sheet = ImageMapper(jobs), patches_sheet if patches else findings_sheet
    shown = list(images) if patches else list(images)[:: max(1, len(images) // count)][:count]
    save_picture(Path(output), sheet(load_parts(model), shown, mapper))
    return mapper.outcome(len(shown))


def evaluate_parts(
    objects: Listing,
    background: Listing,
    *,
    boxes: str | Path | None = None,
    splits: int = 10,
    shuffle: bool = False,
    single_view: bool = False,
    appearance: str = "topic",
    inference: str = "variational",
    seed: int = 0,
    max_images: int = MOST_EXAMPLES,
    jobs: int | None = None,
) -> Outcome:
    """Learn from half of the images and test on the rest, `splits` times."""
    recipe, mapper = Recipe(appearance, inference, seed).checked(), ImageMapper(jobs)
    listed = read_boxes(Path(boxes), objects) if boxes else {}
    examples = read_examples(objects, background, max_images, seed, mapper)
    true_boxes = true_boxes_of(examples, listed)
    n_objects, n_background = len(examples.object_images), len(examples.background_images)
    halves = half_splits(n_objects, n_background, splits, seed, shuffle)
    models = train_on_each(examples, recipe, halves, jobs)
    summary = evaluate(examples, models, halves, true_boxes, mapper, single_view)
    counts = {"images": n_objects, "background_images": n_background, "splits": splits}
    heading = f"{n_objects:,} object and {n_background:,} background images, {splits} splits"
    figures, text = counts | recipe._asdict() | summary, f"{heading}\n{as_table(summary)}"
    return mapper.outcome(examples.n_tried, figures=figures, text=text)


def _best_score(model: PartModel, image: SourceImage) -> float:
    return float(model.detect(image.pixels(), top=1).scores.max(initial=0))
