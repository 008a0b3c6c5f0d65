"""The tables of docs/figures/recognisers.md that are measured on the Caltech sets as they are.

    python scripts/reproduce/parts_tables.py CALTECH [--splits 10] [--only default ...]

CALTECH holds a folder for each class, `background`, and CLASS_boxes.csv where there are boxes.
Without --splits there is one split, which tests only images that no setting was chosen on.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np

from selsearch_cli.images import read_image
from selsearch_cli.parts import single_view
from selsearch_cli.parts.evaluation import (
    LABELS,
    Split,
    equal_error_accuracy,
    evaluate,
    half_splits,
    train_on_each,
)
from selsearch_cli.parts.examples import read_examples
from selsearch_cli.parts.features import Features, extract
from selsearch_cli.parts.model import Recipe
from selsearch_cli.parts.training import train
from selsearch_cli.parts.truth import read_boxes, true_boxes_of
from selsearch_cli.sources.listing import list_images
from selsearch_cli.sources.mapping import ImageMapper

CLASSES = ("faces", "motorbikes", "airplanes", "spotted_cats", "cars_rear")
SHUFFLED = ("motorbikes", "airplanes")  # the others have runs of near-duplicates
MIRRORED = "spotted_cats"  # its second half is its first, mirrored
RECIPES = [Recipe(a, i) for a in ("topic", "gaussian") for i in ("variational", "exact")]


@cache
def examples(name):
    listings = (list_images([args.caltech / folder]) for folder in (name, "background"))
    return read_examples(*listings, 2000, 0, ImageMapper(args.jobs))


def splits_of(name):
    copies = 2 if name == MIRRORED else 1
    n_objects = len(examples(name).object_images) // copies
    n_background = len(examples(name).background_images)
    splits = [Split(np.arange(n_objects) < n_objects // 2, np.arange(n_background) % 2 == 0)]
    if args.splits:
        splits = half_splits(n_objects, n_background, args.splits, 0, name in SHUFFLED)
    return [split._replace(objects=np.tile(split.objects, copies)) for split in splits]


@cache
def models(name):
    return train_on_each(examples(name), Recipe(), splits_of(name), args.jobs)


@cache
def summary(name, single, /):
    found, path = examples(name), args.caltech / f"{name}_boxes.csv"
    boxes = true_boxes_of(found, read_boxes(path, found.object_images) if path.exists() else {})
    return evaluate(found, models(name), splits_of(name), boxes, ImageMapper(args.jobs), single)


def single_scores(model, features):
    return single_view.find(model.layout, model.appearance, model.is_object, features).scores


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def spread(values):
    ends = f" ({min(values):.1f}–{max(values):.1f})" if len(values) > 1 else ""
    return f"{np.median(values):.1f}{ends}"


def class_row(title, by_class):
    row(title, *map(spread, by_class), f"{np.mean([np.median(one) for one in by_class]):.1f}")


def default():
    for single in False, True:
        found = {name: summary(name, single) for name in CLASSES}
        header("Single view" if single else "Search", *CLASSES, "Mean")
        for key in "accuracy", "found", "false_alarms":
            class_row(LABELS[key], [one[key]["by_split"] for one in found.values()])
        boxed = {name: one for name, one in found.items() if "hits_parts" in one}
        header("", *boxed)
        for key in list(LABELS)[3:]:
            row(LABELS[key].strip(), *(spread(one[key]["by_split"]) for one in boxed.values()))


def variants():
    """The paper's other models, in a single view."""

    def accuracy(name, recipe, split):
        objects, background = examples(name).objects, examples(name).background
        model = train(objects.take(split.objects), background.take(split.background), recipe)
        tested = objects.take(~split.objects), background.take(~split.background)
        return 100 * equal_error_accuracy(*(single_scores(model, one) for one in tested))

    header("", *CLASSES, "Mean")
    for recipe in RECIPES[1:]:
        found = [[accuracy(name, recipe, one) for one in splits_of(name)] for name in CLASSES]
        class_row(f"{recipe.appearance}, {recipe.inference}", found)


def control():
    """The "object" is more background, in a class's shapes. Each split draws it afresh."""
    images = [read_image(path).pixels for path in sorted((args.caltech / "background").iterdir())]
    uncropped = Features.join(list(map(extract, images)))
    header("Shapes of", "Against cropped background", "Against uncropped background")
    for name in "spotted_cats", "motorbikes":
        cropped, rng = examples(name).background, np.random.default_rng(0)
        accuracies = []
        for _ in range(args.splits or 5):
            quarters = np.array_split(rng.permutation(len(images)), 4)
            model = train(cropped.take(quarters[0]), cropped.take(quarters[1]), Recipe())
            objects = single_scores(model, cropped.take(quarters[2]))
            others = (single_scores(model, one.take(quarters[3])) for one in (cropped, uncropped))
            accuracies.append([100 * equal_error_accuracy(objects, one) for one in others])
        row(name, *map(spread, np.transpose(accuracies)))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (default, variants, control)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("caltech", type=Path)
    parser.add_argument("--splits", type=int, help="this many half splits instead")
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("-j", "--jobs", type=int)
    args = parser.parse_args()
    for title in args.only:
        tables[title]()
