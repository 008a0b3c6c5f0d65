"""The functions behind `selsearch parts`. Their arguments are the commands' options."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli._support.json_stream import write_json
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parts.evaluation import as_table, evaluate, half_splits
from selsearch_cli.parts.examples import read_examples
from selsearch_cli.parts.features import extract
from selsearch_cli.parts.model import PartModel, Recipe, closest_box, search_boxes, train, warm_up
from selsearch_cli.parts.pictures import findings_sheet, patches_sheet
from selsearch_cli.parts.storage import KIND, load_model, save_model
from selsearch_cli.parts.truth import read_boxes, truth_for
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.view.drawing import check_picture, save_picture

log = logging.getLogger(__name__)

MOST_EXAMPLES = 2000  # from each folder
_MARK = b"\t \t\n"


def train_parts(
    objects: Listing,
    background: Listing,
    output: Path,
    *,
    max_images: int = MOST_EXAMPLES,
    jobs: int | None = None,
    overwrite: bool = False,
    **choices: Any,
) -> Outcome:
    """Learn from images that hold the object, and images that do not. `choices` are a Recipe's."""
    check_output(output, Kind.versioned(KIND), [objects, background], overwrite)
    recipe, mapper = Recipe(**choices), ImageMapper(jobs)
    examples = read_examples(objects, background, max_images, recipe.seed, mapper)
    model = train(examples.objects, examples.background, recipe)
    save_model(output, model)
    log.info(
        "Learnt in %d rounds; %d of the %d parts make up the object. Wrote %s.",
        len(model.free_energy), model.is_object.sum(), len(model.is_object), output,
    )  # fmt: skip
    return mapper.outcome(examples.n_tried)


def run_parts(
    model: Path,
    images: Listing,
    output: Path,
    *,
    box: str = "parts",
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write a JSON list that says for each image whether the object is there, and where."""
    check_output(
        output, Kind.starting_with("a list of findings", _MARK), [model, images], overwrite
    )
    loaded, search, mapper = load_model(model), box == "search", ImageMapper(jobs)
    find, prepare = partial(_find, loaded, search), partial(warm_up, loaded, search)
    present = []

    def findings() -> Iterator[dict[str, Any]]:
        for _, finding in mapper.map(find, images, "Images", prepare=prepare):
            present.append(finding["present"])
            yield finding

    with atomic_write(output) as draft:
        write_json(draft, findings(), _MARK)
    log.info(f"The object is in {sum(present):,} of {len(present):,} images. Wrote %s.", output)
    return mapper.outcome(len(images))


def show_parts(
    model: Path,
    images: Listing,
    output: Path,
    *,
    patches: bool = False,
    count: int = 12,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Draw the parts in `count` evenly spread images, or each part's best `patches` in all."""
    check_picture(output, [model, images], overwrite)
    mapper, sheet = ImageMapper(jobs), patches_sheet if patches else findings_sheet
    shown = list(images) if patches else list(images)[:: max(1, len(images) // count)][:count]
    save_picture(output, sheet(load_model(model), shown, mapper))
    return mapper.outcome(len(shown))


def evaluate_parts(
    objects: Listing,
    background: Listing,
    *,
    boxes: Path | None = None,
    splits: int = 10,
    shuffle: bool = False,
    max_images: int = MOST_EXAMPLES,
    jobs: int | None = None,
    **choices: Any,
) -> Outcome:
    """Learn from half of the images and test on the rest, `splits` times."""
    recipe, mapper = Recipe(**choices), ImageMapper(jobs)
    true_boxes = read_boxes(boxes, objects) if boxes else None
    examples = read_examples(objects, background, max_images, recipe.seed, mapper)
    truth = truth_for(examples, true_boxes, mapper) if true_boxes else None
    n_objects, n_background = len(examples.images), len(examples.background.sizes)
    halves = half_splits(n_objects, n_background, splits, recipe.seed, shuffle)
    summary = evaluate(examples.objects, examples.background, recipe, halves, truth, jobs)
    counts = {"images": n_objects, "background_images": n_background, "splits": splits}
    heading = f"{n_objects:,} object and {n_background:,} background images, {splits} splits"
    figures, text = counts | recipe._asdict() | summary, f"{heading}\n{as_table(summary)}"
    return mapper.outcome(examples.n_tried, figures=figures, text=text)


def _find(model: PartModel, search: bool, image: SourceImage) -> dict[str, Any]:
    rgb = image.pixels()
    found = model.find(extract(rgb))
    box = closest_box(search_boxes(rgb), found.boxes[0]) if search else found.boxes[0]
    return {
        "image": image.name,
        "score": round(float(found.scores[0]), 3),
        "present": bool(found.scores[0] > model.threshold),
        "centre": found.centres[0].round(1).tolist(),
        "box": box.tolist(),
    }
