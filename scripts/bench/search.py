"""Time, memory and quality of the presets beside other implementations, in one run.

The methods take turns, ten images at a time, so the machine's noise falls on them alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import mannwhitneyu

from selsearch_cli import list_images, load_config, open_annotations
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.boxes import overlaps
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.evaluation.metrics import average_recall, mabo
from selsearch_cli.search.scaling import working_size

# Each of ours, and the OpenCV mode that it is compared with.
OURS = {
    "single": "single",
    "fast": "fast",
    "quality": "quality",
    "turbo": "fast",
    "balanced": "quality",
    "balanced paper": "quality",
    "balanced learned": "quality",
    **({"balanced semantic": "fast"} if find_spec("transformers") else {}),
}
PEERS = ["OpenCV single", "OpenCV fast", "OpenCV quality", "dlib", "selectivesearch"]
SCENE_PEERS = ["OpenCV fast", "OpenCV quality", "dlib"]
TURN = 10
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
SCENES = ["aircraft", "cars", "nuclei", "signs", "blood"]
# The shipped model of the learned order was trained without the labels of these COCO classes.
UNSEEN = (Path(__file__).parents[1] / "reproduce" / "unseen_classes.txt").read_text().splitlines()
FIRST = 10  # The confidence is judged on this many boxes of each image.


class Method:
    def __init__(self, name, python, scratch):
        script = Path(__file__).with_name("method.py")
        self.name, self.file = name, scratch / "exchange.npy"
        # Peers need minutes for a large scene, so they get it at the size that we search.
        self.megapixels = load_config().max_megapixels if name in PEERS else None
        self.process = subprocess.Popen(
            [python, script, *name.split()],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD,
        )  # fmt: skip
        self.seconds, self.counts, self.best, self.confidence, self.hits = [], [], [], [], []

    def search(self, rgb):
        size = working_size(*rgb.shape[1::-1], self.megapixels)
        np.save(self.file, cv2.resize(rgb, size, interpolation=cv2.INTER_AREA))
        print(self.file, file=self.process.stdin, flush=True)
        seconds, self.memory = map(float, self.process.stdout.readline().split())
        boxes, confidence = np.hsplit(np.load(self.file), [4])
        return seconds, boxes * (rgb.shape[1::-1] * 2) / (size * 2), confidence.ravel()

    def measure(self, rgb, objects):
        seconds, boxes, confidence = self.search(rgb)
        self.seconds.append(seconds)
        self.counts.append(len(boxes))
        self.best.append(match_boxes(objects, boxes, (100, 1000, 10**9)).best_of_first)
        self.confidence.extend(confidence[:FIRST])
        self.hits.extend(overlaps(objects, boxes[:FIRST]).max(axis=0, initial=0) >= 0.5)

    def auc(self):
        """The chance that a hit has more confidence than a miss, over all images' first boxes."""
        confidence, hits = np.array(self.confidence), np.array(self.hits)
        if np.isnan(confidence).any() or hits.all() or not hits.any():
            return np.nan
        wins = mannwhitneyu(confidence[hits], confidence[~hits]).statistic
        return wins / hits.sum() / (~hits).sum()


def samples(name, data, limit):
    """Each image's pixels, and the boxes, classes and areas of the objects that count."""
    if name == "coco":
        images = list_images([data / "coco" / "val"])
        annotations = open_annotations(coco=data / "coco" / "instances_val.json")
    elif name in SCENES:
        images = list_images([data / "scenes" / name / "images"])
        annotations = open_annotations(coco=data / "scenes" / name / "instances.json")
    else:
        images, annotations = None, open_annotations(voc=data / "VOC2007", split="val")
    for example in all_examples(images, annotations)[:limit]:
        rgb, objects = example.pixels(), example.objects.counted()
        boxes = objects.boxes
        if name == "thumbnails":
            boxes = boxes * 128 / (rgb.shape[1::-1] * 2)
            rgb = cv2.resize(rgb, (128, 128), interpolation=cv2.INTER_AREA)
        yield rgb, boxes, np.array(objects.classes, str), objects.areas


def benchmark(name, data, limit, ours, peers, python, scratch):
    """The figures of some of our methods, and of some `peers` that `python` can run."""
    methods = {one: Method(f"selsearch {one}", sys.executable, scratch) for one in ours}
    methods |= {one: Method(one, python, scratch) for one in peers}
    classes, areas = [], []
    remaining = samples(name, data, limit)
    while turn := list(islice(remaining, TURN)):
        for method in methods.values():
            if not method.seconds:
                method.search(turn[0][0])  # loads the code
            for rgb, boxes, _, _ in turn:
                method.measure(rgb, boxes)
        classes += [sample[2] for sample in turn]
        areas += [sample[3] for sample in turn]
    for method in methods.values():
        method.process.communicate()
    classes, areas = np.concatenate(classes), np.concatenate(areas)
    subsets = {}
    if name == "coco":
        small, unseen = areas < 32**2, np.isin(classes, UNSEEN)
        subsets = {"AR, small": (small, 2), "AR@1000, small": (small, 1)}
        subsets |= {"AR@100, unseen": (unseen, 0), "AR@1000, unseen": (unseen, 1)}
    return {key: figures(key, methods, classes, subsets) for key in methods}


def figures(key, methods, classes, subsets):
    method, peer = methods[key], methods.get(f"OpenCV {OURS.get(key)}")
    best, seconds = np.concatenate(method.best), np.mean(method.seconds)
    return {
        "ms": 1000 * seconds,
        "× OpenCV": np.mean(peer.seconds) / seconds if peer else np.nan,
        "MB": method.memory,
        "Boxes": np.mean(method.counts),
        "MABO": mabo(best[:, 2], classes),
        "AR@100": average_recall(best[:, 0]),
        "AR@1000": average_recall(best[:, 1]),
        "AUC": method.auc(),
        **{name: average_recall(best[rows, column]) for name, (rows, column) in subsets.items()},
    }


def print_table(title, rows):
    headings = ["Method", *next(iter(rows.values()))]
    print(
        f"\n{title}\n\n| " + " | ".join(headings) + " |\n|---" + "|--:" * (len(headings) - 1) + "|"
    )
    for key, row in rows.items():
        formats = {"ms": "{:,.1f}", "MB": "{:.0f}", "Boxes": "{:,.0f}"}
        formats["× OpenCV"] = f"{{:.1f}} ({OURS.get(key)})"
        cells = ["" if np.isnan(v) else formats.get(k, "{:.3f}").format(v) for k, v in row.items()]
        print(f"| {key} | " + " | ".join(cells) + " |", flush=True)


def mean_of(tables):
    return {
        key: {heading: np.mean([table[key][heading] for table in tables]) for heading in row}
        for key, row in tables[0].items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds VOC2007/, coco/ and scenes/")
    parser.add_argument("--peers", help="a Python with OpenCV contrib, dlib and selectivesearch")
    parser.add_argument("--sets", nargs="+", default=["voc", "coco", "thumbnails", *SCENES])
    parser.add_argument("--ours", nargs="+", default=list(OURS), choices=OURS)
    parser.add_argument("--images", type=int, help="at most this many of each set")
    arguments = parser.parse_args()
    tables = {}
    with tempfile.TemporaryDirectory() as folder:
        for set_name in arguments.sets:
            peers = (SCENE_PEERS if set_name in SCENES else PEERS) if arguments.peers else []
            tables[set_name] = benchmark(
                set_name, arguments.data, arguments.images, arguments.ours,
                peers, arguments.peers, Path(folder),
            )  # fmt: skip
            print_table(set_name, tables[set_name])
    if set(SCENES) <= set(tables):
        print_table("Mean of the scenes", mean_of([tables[scene] for scene in SCENES]))
