"""Time, memory and quality of the presets beside other implementations, in one run.

The methods take turns, ten images at a time, so the machine's noise falls on them alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.boxes import overlaps
from selsearch_cli.evaluation.metrics import average_recall, best_of_first, mabo
from selsearch_cli.images import read_image

# Each of ours, and the OpenCV mode that it is compared with.
OURS = {
    "single": "single",
    "fast": "fast",
    "quality": "quality",
    "turbo": "fast",
    "balanced": "quality",
    "balanced paper": "quality",
    "balanced learned": "quality",
}
PEERS = ["OpenCV single", "OpenCV fast", "OpenCV quality", "dlib", "selectivesearch"]
TURN = 10
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
VOC_NAMES_IN_COCO = {
    "airplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "dining table", "dog", "horse", "motorcycle", "person", "potted plant", "sheep", "couch",
    "train", "tv",
}  # fmt: skip


class Method:
    def __init__(self, name, python, scratch):
        script = Path(__file__).with_name("method.py")
        self.name, self.file = name, scratch / "exchange.npy"
        self.process = subprocess.Popen(
            [python, script, *name.split()],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD,
        )  # fmt: skip
        self.seconds, self.counts, self.best = [], [], []

    def search(self, rgb):
        np.save(self.file, rgb)
        print(self.file, file=self.process.stdin, flush=True)
        seconds, self.memory = map(float, self.process.stdout.readline().split())
        return seconds, np.load(self.file)

    def measure(self, rgb, objects):
        seconds, boxes = self.search(rgb)
        self.seconds.append(seconds)
        self.counts.append(len(boxes))
        self.best.append(best_of_first(overlaps(objects, boxes), (100, 1000, 10**9)))


def samples(name, data, limit):
    """Each image's pixels, and the boxes, classes and areas of the objects that count."""
    if name == "coco":
        dataset = CocoAnnotations(data / "coco" / "instances_val.json")
        paths = [data / "coco" / "val" / file for file in dataset.names]
    else:
        dataset = VocAnnotations(data / "VOC2007", "val")
        paths = list(map(str, all_examples(None, dataset)))
    for path, image in list(zip(paths, dataset, strict=True))[:limit]:
        rgb, kept = read_image(path).pixels, ~image.ignored
        boxes = image.boxes[kept]
        if name == "thumbnails":
            boxes = boxes * 128 / (rgb.shape[1::-1] * 2)
            rgb = cv2.resize(rgb, (128, 128), interpolation=cv2.INTER_AREA)
        yield rgb, boxes, np.array(image.classes, str)[kept], image.areas[kept]


def benchmark(name, options, scratch):
    methods = {one: Method(f"selsearch {one}", sys.executable, scratch) for one in OURS}
    if options.peers:
        methods |= {one: Method(one, options.peers, scratch) for one in PEERS}
    classes, areas = [], []
    remaining = samples(name, options.data, options.images)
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
    print(f"\n{name}: {len(classes)} images\n")
    return table(name, methods, np.concatenate(classes), np.concatenate(areas))


def table(name, methods, classes, areas):
    subsets = {}
    if name == "coco":
        unseen = ~np.isin(classes, list(VOC_NAMES_IN_COCO))
        subsets = {"AR, small": (areas < 32**2, 2), "AR@1000, small": (areas < 32**2, 1)}
        subsets |= {"AR@100, not in VOC": (unseen, 0), "AR@1000, not in VOC": (unseen, 1)}
    headings = ["Method", "ms", "× OpenCV", "MB", "Boxes", "MABO", "AR@100", "AR@1000", *subsets]
    print("| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    points = {}
    for key, method in methods.items():
        best, seconds = np.concatenate(method.best), np.mean(method.seconds)
        peer = methods.get(f"OpenCV {OURS.get(key)}")
        ratio = f"{np.mean(peer.seconds) / seconds:.1f} ({OURS[key]})" if peer else ""
        scores = [mabo(best[:, 2], classes), average_recall(best[:, 0]), average_recall(best[:, 1])]
        scores += [average_recall(best[rows, column]) for rows, column in subsets.values()]
        cells = [method.name, f"{1000 * seconds:,.1f}", ratio, f"{method.memory:.0f}"]
        cells += [f"{np.mean(method.counts):,.0f}", *(f"{score:.3f}" for score in scores)]
        print("| " + " | ".join(cells) + " |", flush=True)
        points[key] = (1000 * seconds, scores[0], scores[1])
    return points


def plot(points, path):
    figure = Figure((11, 4.4), layout="constrained")
    for axes, column, label in zip(figure.subplots(1, 2), (1, 2), ("MABO", "AR@100"), strict=True):
        for name, point in points.items():
            if name != "balanced paper":
                axes.scatter(point[0], point[column], c="C0" if name in OURS else "C1")
                left = name == "balanced" or (name, label) == ("OpenCV single", "AR@100")
                axes.annotate(
                    name.removeprefix("balanced "), (point[0], point[column]),
                    (-6 if left else 6, -3),
                    textcoords="offset points", ha="right" if left else "left", fontsize=9,
                )  # fmt: skip
        axes.set(xscale="log", xlim=(2, 20_000), xlabel="ms an image, one core", ylabel=label)
        axes.grid(alpha=0.3)
    figure.suptitle("selsearch (blue) and other implementations (orange) on VOC 2007 val")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds VOC2007/ and coco/")
    parser.add_argument("--peers", help="a Python with OpenCV contrib, dlib and selectivesearch")
    parser.add_argument("--sets", nargs="+", default=["voc", "coco", "thumbnails"])
    parser.add_argument("--images", type=int, help="at most this many of each set")
    parser.add_argument("--plot", type=Path, default=Path("out/speed.png"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for set_name in arguments.sets:
            measured = benchmark(set_name, arguments, Path(folder))
            if set_name == "voc":
                plot(measured, arguments.plot)
