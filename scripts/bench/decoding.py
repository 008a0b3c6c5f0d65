"""A search from a large image's file, which is decoded at a reduced size: its time and recall.

Usage: python scripts/bench/decoding.py DATA_FOLDER [times] [recall]
"""

import io
import sys
import time
from functools import partial
from operator import methodcaller
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

from selsearch_cli import list_images, open_annotations, propose
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.evaluation.metrics import average_recall
from selsearch_cli.images import read_image

DATA = Path(sys.argv[1])
PRESETS = ["turbo", "balanced", "fast"]
GRAIN = np.random.default_rng(0).integers(0, 8, 1_000_003, np.uint8)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def enlarged(pixels, size):
    """With grain, so that decoding costs more than a smooth image's would."""
    large = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
    return cv2.add(large, np.resize(GRAIN, large.shape))


def jpeg(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90, **options)
    return file.getvalue()


def pyramid(pixels, compression=None):
    """Its overviews pick single pixels, as GDAL's do by default. That is the worst kind."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        for step in (1, 2, 4, 8, 16):
            level, is_reduced = pixels[step // 2 :: step, step // 2 :: step], int(step > 1)
            tiff.write(level, tile=(256, 256), compression=compression, subfiletype=is_reduced)
    return file.getvalue()


def examples(name):
    if name == "VOC":
        return all_examples(None, open_annotations(voc=DATA / "VOC2007", split="val"))
    folder = DATA / "scenes" / name
    annotations = open_annotations(coco=folder / "instances.json")
    return all_examples(list_images([folder / "images"]), annotations)


def times():
    photo = enlarged(list_images([DATA / "coco/val"])[0].pixels(), (4000, 3000))
    files = {
        "JPEG": jpeg(photo),
        "JPEG, progressive": jpeg(photo, progressive=True),
        "A drone's JPEG": (DATA / "scenes/cars/images/DJI_0028.JPG").read_bytes(),
        "TIFF with overviews": pyramid(photo, "zlib"),
    }
    heading("File", "MB", "Pillow's `load`", "And `asarray`", *(f"`{one}`" for one in PRESETS))
    for name, file in files.items():
        calls = [partial(with_pillow, file, use) for use in (methodcaller("load"), np.asarray)]
        calls += [partial(propose, file, preset) for preset in PRESETS]
        medians = np.median([list(map(milliseconds, calls)) for _ in range(7)], axis=0)
        row(name, f"{len(file) / 1e6:.1f}", *(f"{one:.0f}" for one in medians))


def with_pillow(file, use):
    use(Image.open(io.BytesIO(file)))


def milliseconds(call):
    started = time.thread_time()
    call()
    return 1000 * (time.thread_time() - started)


def recall():
    """Each cell is the figure from all pixels, and then that from the file."""
    heading("Images", "Search", "AR@100", "AR@1000", "AR")
    whole = [{"config": preset} for preset in PRESETS]
    compare("VOC", 6.9, jpeg, whole[:2])
    compare("VOC", 6.9, pyramid, whole[:1], most=120)
    compare("aircraft", 1, None, [*whole, {"object_size": (50, 220)}])
    compare("cars", 1, None, whole)
    compare("signs", 1, None, whole[:2])
    compare("nuclei", 8.03, jpeg, [{"object_size": (48, 480)}])
    compare("blood", 4.03, jpeg, [{"object_size": (120, 1000)}])


def compare(name, zoom, encode, searches, most=None):
    best = [[] for _ in searches]
    for example in examples(name)[:most]:
        file, objects = Path(str(example)), example.objects.counted().boxes
        pixels = example.pixels()
        if encode and max(pixels.shape) <= 2000:
            size = np.rint(np.multiply(pixels.shape[1::-1], zoom)).astype(int)
            objects = objects * np.tile(size / pixels.shape[1::-1], 2)
            file = encode(enlarged(pixels, size.tolist()))
            pixels = read_image(file).pixels
        for search, found in zip(searches, best, strict=True):
            both = [propose(image, **search).boxes for image in (pixels, file)]
            found.append(
                [[match_boxes(objects, b[:n]).best for b in both] for n in (100, 1000, None)]
            )
    label = name + (f" × {zoom:.2g}, {encode.__name__}" if encode else "")
    for search, found in zip(searches, best, strict=True):
        pairs = np.concatenate(found, axis=2)
        cells = (" → ".join(f"{average_recall(one):.3f}" for one in pair) for pair in pairs)
        row(label, *search.values(), *cells)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for part in sys.argv[2:] or ["times", "recall"]:
        {"times": times, "recall": recall}[part]()
