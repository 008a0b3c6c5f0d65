"""The tables of docs/parts.md, from the Caltech sets.

    python scripts/reproduce/parts_tables.py CALTECH [--splits 10] [--only default ...]

CALTECH holds a folder for each class, `background`, and CLASS_boxes.csv where there are boxes.
"""

import argparse
import time
from functools import cache
from pathlib import Path

import numpy as np

from selsearch_cli.images import read_image
from selsearch_cli.parts.evaluation import (
    LABELS,
    Split,
    equal_error_accuracy,
    evaluate,
    half_splits,
)
from selsearch_cli.parts.examples import read_examples
from selsearch_cli.parts.features import RADII, STRIDE, Features, at_working_size, extract
from selsearch_cli.parts.keypoints import find_keypoints
from selsearch_cli.parts.model import Recipe, train
from selsearch_cli.parts.truth import read_boxes, truth_for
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


@cache
def truth(name):
    path = args.caltech / f"{name}_boxes.csv"
    found = examples(name)
    return truth_for(found, read_boxes(path, found.images), args.jobs) if path.exists() else None


@cache
def summary(name, recipe, unseen, /):
    """With `unseen`, the one split that tests only on images that no setting was chosen on."""
    objects, background = examples(name)[:2]
    copies = 2 if name == MIRRORED else 1
    n_objects, n_background = len(objects.sizes) // copies, len(background.sizes)
    if unseen:
        splits = [Split(np.arange(n_objects) < n_objects // 2, np.arange(n_background) % 2 == 0)]
    else:
        splits = half_splits(n_objects, n_background, args.splits, 0, name in SHUFFLED)
    splits = [split._replace(objects=np.tile(split.objects, copies)) for split in splits]
    return evaluate(objects, background, recipe, splits, truth(name), args.jobs)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def spread(values):
    ends = f" ({min(values):.1f}–{max(values):.1f})" if len(values) > 1 else ""
    return f"{np.median(values):.1f}{ends}"


def class_row(title, key, recipe, unseen=False):
    found = [summary(name, recipe, unseen)[key] for name in CLASSES]
    mean = np.mean([one["median"] for one in found])
    row(title, *(spread(one["by_split"]) for one in found), f"{mean:.1f}")


def default():
    header("", *CLASSES, "Mean")
    for key in "accuracy", "found", "false_alarms":
        class_row(LABELS[key], key, Recipe())
    class_row("Accuracy on unseen images", "accuracy", Recipe(), unseen=True)
    columns = {name: summary(name, Recipe(), False) for name in CLASSES if truth(name)}
    columns["faces, unseen"] = summary("faces", Recipe(), True)
    header("", *columns)
    for key in list(LABELS)[3:]:
        row(LABELS[key].strip(), *(spread(one[key]["by_split"]) for one in columns.values()))


def variants():
    header("", *CLASSES, "Mean")
    for recipe in RECIPES:
        class_row(f"{recipe.appearance}, {recipe.inference}", "accuracy", recipe)
    keys = [key for key in LABELS if key.startswith(("centre_sd", "box_sd", "hits_p", "hits_s"))]
    header("faces", *keys)
    for recipe in RECIPES:
        found = summary("faces", recipe, False)
        row(
            f"{recipe.appearance}, {recipe.inference}", *(f"{found[k]['median']:.1f}" for k in keys)
        )


def control():
    """The "object" is more background, in a class's shapes. Each split draws it afresh."""
    images = [read_image(path).pixels for path in sorted((args.caltech / "background").iterdir())]
    uncropped = Features.join(list(map(extract, images)))
    header("Shapes of", "Against cropped background", "Against uncropped background")
    for name in "spotted_cats", "motorbikes":
        cropped, rng = examples(name).background, np.random.default_rng(0)
        accuracies = []
        for _ in range(args.splits):
            quarters = np.array_split(rng.permutation(len(images)), 4)
            model = train(cropped.take(quarters[0]), cropped.take(quarters[1]), Recipe())
            objects = model.find(cropped.take(quarters[2])).scores
            others = (model.find(one.take(quarters[3])).scores for one in (cropped, uncropped))
            accuracies.append([100 * equal_error_accuracy(objects, one) for one in others])
        row(name, *map(spread, np.transpose(accuracies)))


def speed():
    """CPU time, on 200 motorbikes and 200 background images."""
    objects, background = (one.take(slice(200)) for one in examples("motorbikes")[:2])
    images = [image.pixels() for image in list(examples("motorbikes").images)[:200]]
    greys = [at_working_size(rgb[..., 1]) for rgb in images]
    model = train(objects, background, Recipe())
    extract(images[0])
    jobs = {
        "Keypoints of one view": lambda: [
            find_keypoints(grey, RADII, STRIDE) for grey in greys
        ],
        "Keypoints and descriptors of all three views": lambda: list(map(extract, images)),
        "Scores and boxes": lambda: model.find(objects),
    }
    for recipe in RECIPES:
        title = f"Training: {recipe.appearance}, {recipe.inference}"
        jobs[title] = lambda recipe=recipe: train(objects, background, recipe)
    header("200 images", "Seconds of CPU")
    for title, job in jobs.items():
        started = time.process_time()
        job()
        row(title, f"{time.process_time() - started:.2f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (default, variants, control, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("caltech", type=Path)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("-j", "--jobs", type=int)
    args = parser.parse_args()
    for title in args.only:
        tables[title]()
