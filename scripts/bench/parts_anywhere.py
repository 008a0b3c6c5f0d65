"""How well part models find their objects in pasted scenes, and in the photos of VOC `val`.

    python scripts/bench/parts_anywhere.py CALTECH results/ [--voc VOC2007] [--only scenes|photos]

Models learn from the first half of each Caltech class and every second background image. The scenes
are made of the other images. Models stay in the results folder, and one that is there is not
trained again, so those of another release can be put there.
"""

import argparse
import time
from functools import cache
from pathlib import Path

import numpy as np

from selsearch_cli import list_images, load_parts, open_annotations, train_parts
from selsearch_cli.boxes import overlaps
from selsearch_cli.images import read_image
from selsearch_cli.parts.evaluation import equal_error_accuracy
from selsearch_cli.parts.features import resized
from selsearch_cli.parts.model import warm_up
from selsearch_cli.parts.pyramid import Pyramid
from selsearch_cli.parts.truth import read_boxes

CLASSES = ("faces", "motorbikes", "airplanes")
VOC_NAMES = {"motorbikes": "motorbike", "airplanes": "aeroplane"}
SCENE, TILE = (660, 440), (220, 147)
SCALES = (1, 1.8)


@cache
def caltech(name):
    """The images to learn from, and the others."""
    images = list_images([args.caltech / name])
    names, half = images.names, len(images) // 2
    halves = (names[::2], names[1::2]) if name == "background" else (names[:half], names[half:])
    return tuple(map(images.only, halves))


def model_of(name, background, suffix=""):
    path = args.results / f"{name}{suffix}.h5"
    if not path.exists():
        train_parts(caltech(name)[0], background, path, jobs=args.jobs)
    model = load_parts(path)
    warm_up(model)
    return model


@cache
def tiles():
    return [resized(image.pixels(), TILE) for image in caltech("background")[1]]


def mosaic(rng):
    chosen = rng.choice(len(tiles()), (3, 3), replace=False)
    return np.vstack([np.hstack([tiles()[i] for i in row]) for row in chosen])[: SCENE[1]]


def scenes_of(name, count, cut_out):
    """Each is a mosaic with a test picture, or only what lies in its box, and that box."""
    images, rng = caltech(name)[1], np.random.default_rng([args.seed, CLASSES.index(name), cut_out])
    boxes = read_boxes(args.caltech / f"{name}_boxes.csv", images)
    for number, image in enumerate(np.resize(rng.permutation(list(boxes)), count).tolist()):
        pixels, box = images.image(image).pixels(), np.array(boxes[image])
        if cut_out:
            x0, y0, x1, y1 = box.clip(0).astype(int)
            pixels = pixels[y0:y1, x0:x1]
            box = np.array([0, 0, *pixels.shape[1::-1]])
        scale = min(rng.uniform(*SCALES), SCENE[1] / len(pixels))
        width, height = np.rint(np.multiply(pixels.shape[1::-1], scale)).astype(int).tolist()
        pixels, box = resized(pixels, (width, height)), box * scale
        if number % 2:
            x0, y0, x1, y1 = box
            pixels, box = pixels[:, ::-1], np.array([width - x1, y0, width - x0, y1])
        scene, (x, y) = mosaic(rng), rng.integers(0, np.subtract(SCENE, (width, height)) + 1)
        scene[y : y + height, x : x + width] = pixels
        yield scene, box + np.array([x, y, x, y])


def is_hit(found, boxes):
    return overlaps(found.boxes[:1], boxes).max(initial=0) >= 0.5


def row(*cells):
    texts = (one if isinstance(one, str) else f"{100 * np.mean(one):.1f}" for one in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def scenes():
    models = {name: model_of(name, caltech("background")[0]) for name in CLASSES}
    row("Class", "Pasted", "IoU ≥ 0.5", "And present", "Further objects", "Single view", "CPU s")
    for name, model in models.items():
        for cut_out in False, True:
            results, seconds = [], []
            for scene, box in scenes_of(name, args.scenes // (1 + cut_out), cut_out):
                started = time.process_time()
                found = model.detect(scene)
                seconds.append(time.process_time() - started)
                hit, single = is_hit(found, box), is_hit(model.detect(scene, single_view=True), box)
                results.append([hit, hit and found.present[0], found.present.sum() > 1, single])
            pasted = "box" if cut_out else "picture"
            row(name, pasted, *np.transpose(results), f"{np.mean(seconds):.2f}")
    rng, alarms = np.random.default_rng(args.seed), []
    for _ in range(args.scenes):
        pyramid = Pyramid(mosaic(rng))
        alarms.append([model.find(pyramid, top=1).present.any() for model in models.values()])
    row("False alarms in empty mosaics", *np.transpose(alarms))


def voc_photos(split, most_others):
    """The photos with a motorbike or an aeroplane and their boxes by class, and some others."""
    annotations = open_annotations(voc=args.voc, split=split)
    photos, others = {}, []
    for objects in annotations:
        name = f"{annotations.ids[objects.index]}.jpg"
        classes = np.array(objects.classes)
        if not np.isin(classes, list(VOC_NAMES.values())).any():
            others.append(name)
        else:
            photos[name] = {
                ours: objects.boxes[(classes == theirs) & ~objects.ignored]
                for ours, theirs in VOC_NAMES.items()
            }
    return photos, sorted(np.random.default_rng(args.seed).permutation(others)[:most_others])


def photos():
    folder = args.voc / "JPEGImages"
    backgrounds = {
        "": caltech("background")[0],
        "-voc": list_images([folder]).only(voc_photos("train", len(caltech("background")[0]))[1]),
    }
    models = {
        (name, suffix): model_of(name, background, suffix)
        for name in VOC_NAMES
        for suffix, background in backgrounds.items()
    }
    with_objects, others = voc_photos("val", args.others)
    results = {(key, single): ([], []) for key in models for single in (False, True)}
    for photo in [*with_objects, *others]:
        pyramid = Pyramid(read_image(folder / photo).pixels)
        for (key, single), (positives, negatives) in results.items():
            boxes = with_objects[photo][key[0]] if photo in with_objects else None
            if boxes is None or len(boxes):
                found = models[key].find(pyramid, top=1, single=single)
                verdict = [found.scores.sum(), found.present.any()]
                if boxes is None:
                    negatives.append(verdict)
                else:
                    positives.append([*verdict, is_hit(found, boxes)])
    row("Model", "Photos", "IoU ≥ 0.5", "Present", "False alarms", "Accuracy at equal error")
    for (key, single), (positives, negatives) in results.items():
        (scores, present, hits), (other_scores, alarms) = map(np.transpose, (positives, negatives))
        title, accuracy = (
            "".join(key) + ", single view" * single,
            equal_error_accuracy(scores, other_scores),
        )
        row(title, f"{len(scores)} and {len(alarms)}", hits, present, alarms, accuracy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("caltech", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--voc", type=Path)
    parser.add_argument("--only", choices=["scenes", "photos"])
    parser.add_argument("--scenes", type=int, default=200, help="per class; half as many cut out")
    parser.add_argument("--others", type=int, default=400, help="photos without either class")
    parser.add_argument("--seed", type=int, default=2005)
    parser.add_argument("-j", "--jobs", type=int)
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    if args.only != "photos":
        scenes()
    if args.only != "scenes" and args.voc:
        photos()
