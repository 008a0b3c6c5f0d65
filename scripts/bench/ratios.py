"""The presets' speed against OpenCV's modes, and what threads and `top` save, in nine minutes.

The images are the first of VOC `val` and COCO `val`, on which nothing was tuned. Threads are timed
by the clock, so the machine must be idle.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from search import OURS, benchmark, samples

from selsearch_cli import propose

PRESETS = ["single", "fast", "quality", "turbo", "balanced"]
MODES = ["OpenCV single", "OpenCV fast", "OpenCV quality"]
SETS = {"voc": 35, "coco": 15, "thumbnails": 100}  # with the number of images of each
OPTIONS = {"Default": {}, "2 threads": {"threads": 2}, "`top=30`": {"top": 30}}


def print_rows(headings, rows):
    print("\n| " + " | ".join(headings) + " |\n|---" + "|--:" * (len(headings) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def against_opencv(data, python, share):
    with tempfile.TemporaryDirectory() as folder:
        tables = [
            benchmark(name, data, max(round(n * share), 1), list(OURS), MODES, python, Path(folder))
            for name, n in SETS.items()
        ]
    rows = []
    for method in [*OURS, *MODES]:
        row = [f"`{method}`" if method in OURS else method, OURS.get(method, "")]
        for figures in (table[method] for table in tables):
            ratio = f"{figures['× OpenCV']:.1f}" if method in OURS else ""
            row += [f"{figures['ms']:,.1f}", ratio, f"{figures['MABO']:.3f}"]
        rows.append(row)
    headings = [heading for name in SETS for heading in (f"{name}: ms", "×", "MABO")]
    print_rows(["Method", "Against OpenCV's", *headings], rows)


def by_option(data, share):
    images = [rgb for rgb, *_ in samples("voc", data, max(round(SETS["voc"] * share), 1))]
    rows = []
    for preset in PRESETS:
        seconds = np.zeros(len(OPTIONS))
        propose(images[0], preset, threads=2)
        for image in images:
            for column, options in enumerate(OPTIONS.values()):
                started = time.perf_counter()
                propose(image, preset, **options)
                seconds[column] += time.perf_counter() - started
        default, *others = 1000 * seconds / len(images)
        cells = [f"{one:.1f} ({default / one:.2f}×)" for one in others]
        rows.append([f"`{preset}`", f"{default:.1f}", *cells])
    print_rows(["VOC: ms by the clock", *OPTIONS], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds VOC2007/ and coco/")
    parser.add_argument("--peers", help="a Python with OpenCV contrib")
    parser.add_argument("--share", type=float, default=1, help="of the usual numbers of images")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    by_option(arguments.data, arguments.share)
    if arguments.peers:
        against_opencv(arguments.data, arguments.peers, arguments.share)
