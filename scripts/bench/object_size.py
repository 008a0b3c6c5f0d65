"""`--object-size` and `--full-resolution`: recall, time, seams and memory.

Usage: python scripts/bench/object_size.py DATA_FOLDER [scenes] [mosaics] [screens] [growth]
"""

import json
import resource
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from selsearch_cli import load_config, propose
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.evaluation.metrics import average_recall
from selsearch_cli.images import read_image

DATA = Path(sys.argv[1])
PRESETS = ["balanced", "turbo"]
SCENES = {
    "aircraft": (50, 220),
    "cars": (30, 120),
    "nuclei": (6, 60),
    "signs": (16, 100),
    "blood": (30, 250),
}
FAST_MS = 25  # Times are scaled to a machine on which `fast` takes this long per VOC image.


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def annotated(annotations, folder):
    coco = json.loads(annotations.read_text())
    for image in coco["images"]:
        own = [one for one in coco["annotations"] if one["image_id"] == image["id"]]
        boxes = np.reshape([one["bbox"] for one in own if not one.get("iscrowd")], (-1, 4))
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        yield read_image(folder / image["file_name"]).pixels, corners


def scene(name):
    return annotated(DATA / "scenes" / name / "instances.json", DATA / "scenes" / name / "images")


@cache
def photos():
    paths = sorted((DATA / "VOC2007/JPEGImages").glob("*.jpg"))
    return [read_image(path).pixels for path in paths[::6]]


def timed(image, config):
    started = time.thread_time()
    return propose(image, config).boxes, time.thread_time() - started


def recall(pairs, n):
    return average_recall(np.concatenate([match_boxes(o, boxes[:n]).best for o, boxes in pairs]))


def scenes():
    """A photo goes through `fast` after each image, so that both meet the same noise."""
    heading(
        "Scene", "Sizes", *(f"`{p}` {x}" for p in PRESETS for x in ("AR@100", "AR@1000", "ms/MP"))
    )
    table, fast = [], []
    for name, sizes in SCENES.items():
        pairs, seconds, megapixels = {p: [] for p in PRESETS}, dict.fromkeys(PRESETS, 0), 0
        for image, objects in scene(name):
            fast.append(timed(photos()[len(fast) % len(photos())], "fast")[1])
            megapixels += image.size / 3e6
            for preset in PRESETS:
                boxes, taken = timed(image, load_config(preset, object_size=sizes))
                pairs[preset].append((objects, boxes[:1000]))
                seconds[preset] += taken
        table.append(
            [
                (recall(pairs[p], 100), recall(pairs[p], 1000), seconds[p] / megapixels)
                for p in PRESETS
            ]
        )
    table = np.array(table) * (1, 1, FAST_MS / np.mean(fast))
    labels = [(name, "{}:{}".format(*sizes)) for name, sizes in SCENES.items()] + [("Mean", "")]
    for label, figures in zip(labels, [*table, table.mean(axis=0)], strict=True):
        row(*label, *(f"{a:.3f} | {b:.3f} | {ms:.0f}" for a, b, ms in figures))
    print(f"\n`fast` took {1000 * np.mean(fast):.1f} ms per VOC image.")


def mosaic(pieces, side, sizes):
    """The pieces' top left squares in a square grid, and the objects of that size inside them."""
    pieces = [(image[:side, :side], o) for image, o in pieces if min(image.shape[:2]) >= side]
    n = int(len(pieces) ** 0.5)
    kept = []
    for image, objects in pieces[: n * n]:
        longer = (objects[:, 2:] - objects[:, :2]).max(axis=1)
        fits = (objects.max(axis=1) <= side) & (longer >= sizes[0]) & (longer <= sizes[1])
        kept.append((np.ascontiguousarray(image), objects[fits]))
    whole = np.vstack(
        [np.hstack([image for image, _ in kept[y * n : y * n + n]]) for y in range(n)]
    )
    shifted = [objects + np.tile([i % n, i // n], 2) * side for i, (_, objects) in enumerate(kept)]
    return kept, whole, np.vstack(shifted)


def mosaics():
    heading("Mosaic", "Pieces", "Objects", *(
        f"AR@{n} {how}" for n in (100, 1000) for how in ("in pieces", "in the mosaic, per piece")
    ), "Without a size")  # fmt: skip
    coco = annotated(DATA / "coco/instances_val.json", DATA / "coco/val")
    for name, pieces, side, sizes in (
        ("nuclei", scene("nuclei"), 256, SCENES["nuclei"]),
        ("blood", scene("blood"), 480, SCENES["blood"]),
        ("COCO val", coco, 420, (16, 160)),
    ):
        kept, whole, objects = mosaic(pieces, side, sizes)
        apart = [(own, propose(image, object_size=sizes).boxes) for image, own in kept]
        together = [(objects, propose(whole, object_size=sizes).boxes)]
        recalls = [
            recall(pairs, n * factor)
            for n in (100, 1000)
            for pairs, factor in ((apart, 1), (together, len(kept)))
        ]
        unsized = recall([(objects, propose(whole).boxes)], None)
        row(name, len(kept), len(objects), *(f"{one:.3f}" for one in (*recalls, unsized)))


def screenshot(seed):
    """2560 × 1440: light, dark or on a photo, with windows of text and forty 16-pixel icons."""
    random, dark = np.random.default_rng(seed), seed % 2
    paper, ink = (40, (220,) * 3) if dark else (238, (20,) * 3)
    screen = np.full((1440, 2560, 3), paper, np.uint8)
    if seed % 3 == 2:
        screen = cv2.resize(photos()[seed], (2560, 1440), interpolation=cv2.INTER_CUBIC)
    for x, y in random.integers(0, (1860, 990), (6, 2)).tolist():
        screen[y : y + 450, x : x + 700] = paper + random.integers(-15, 15)
        screen[y : y + 30, x : x + 700] = random.integers(60, 200, 3)
        for line in range(18):
            text = "".join(random.choice(list("etaoin shrdlu cmfwyp"), 70))
            cv2.putText(screen, text, (x + 10, y + 55 + 21 * line), 0, 0.5, ink, 1, cv2.LINE_AA)
    cells = np.transpose(np.divmod(random.permutation(40 * 22)[:40], 22))
    corners = cells * 64 + random.integers(8, 40, (40, 2))
    for number, (x, y) in enumerate(corners):
        screen[y - 5 : y + 21, x - 5 : x + 21] = paper
        icon, colour = (
            screen[y : y + 16, x : x + 16],
            (random.integers(0, 170, 3) + 85 * dark).tolist(),
        )
        if number % 4 == 0:
            icon[:] = colour
            cv2.putText(icon, "A", (3, 12), 0, 0.45, (255,) * 3, 1, cv2.LINE_AA)
        elif number % 4 == 1:
            cv2.circle(icon, (15, 15), 15, colour, -1, cv2.LINE_AA, 1)
        elif number % 4 == 2:
            cv2.rectangle(icon, (0, 0), (15, 15), colour, 2)
        else:
            icon[:] = cv2.resize(photos()[number], (16, 16), interpolation=cv2.INTER_AREA)
    return screen, np.hstack([corners, corners + 16])


def screens():
    heading("240 icons on six screens", "In the first 1,000", "In all boxes", "Worst IoU")
    made = list(map(screenshot, range(6)))
    for preset in PRESETS:
        for label, changes in (
            ("", {}),
            (" --full-resolution", {"max_megapixels": None}),
            (" --object-size 12:24", {"object_size": (12, 24)}),
        ):
            pairs = [(o, propose(image, load_config(preset, **changes)).boxes) for image, o in made]
            first, every = (
                np.concatenate([match_boxes(o, boxes[:n]).best for o, boxes in pairs])
                for n in (1000, None)
            )
            row(f"`{preset}{label}`", sum(first >= 0.5), sum(every >= 0.5), f"{every.min():.2f}")


def growth():
    heading("Megapixels", "Options", "Boxes", "CPU ms/MP", "Seconds", "MB above the image")
    for side, options in (
        (2000, "{}"),
        (6000, "{}"),
        (6000, '{"threads": 2}'),
        (6000, '{"regions": "all"}'),
        (17_300, "{}"),
    ):
        subprocess.run([sys.executable, __file__, DATA, "one_size", str(side), options], check=True)


def one_size(side, options):
    """In a process of its own, so that the peak of memory is this search's."""
    piece, _ = next(scene("cars"))
    image = np.empty((int(side), int(side), 3), np.uint8)
    for y in range(len(image)):
        image[y] = np.resize(piece[y % len(piece)], (len(image), 3))
    before = resource.getrusage(resource.RUSAGE_SELF)
    started = time.perf_counter()
    found = propose(image, object_size=SCENES["cars"], **{"regions": False} | json.loads(options))
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    megapixels, added = image.size / 3e6, (after.ru_maxrss - before.ru_maxrss) / 1000
    figures = f"{len(found):,}", f"{1000 * cpu / megapixels:.0f}", f"{seconds:.1f}", f"{added:.0f}"
    row(f"{megapixels:.0f}", options, *figures)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for config in ("fast", *(load_config(preset, max_megapixels=None) for preset in PRESETS)):
        propose(np.eye(64), config)
    if sys.argv[2:3] == ["one_size"]:
        one_size(*sys.argv[3:])
    else:
        for part in (scenes, mosaics, screens, growth):
            if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
                part()
