"""One method of `search.py`, in a process of its own and, for a peer, another environment.

For each line on standard input, it searches the RGB array in that .npy file, replaces the array
with rows of a box and its confidence (or NaN), and prints the CPU seconds and the process's peak
memory in MB.
"""

import re
import sys
import time
from pathlib import Path

import cv2
import numpy as np

OPENCV_MODES = {
    "single": "switchToSingleStrategy",
    "fast": "switchToSelectiveSearchFast",
    "quality": "switchToSelectiveSearchQuality",
}


def opencv(rgb, mode):
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(rgb[..., ::-1]))
    getattr(search, OPENCV_MODES[mode])()
    boxes = search.process()
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def dlib(rgb):
    from dlib import find_candidate_object_locations

    found = []
    find_candidate_object_locations(rgb, found)
    return [(box.left(), box.top(), box.right() + 1, box.bottom() + 1) for box in found]


def pypi(rgb):
    from selectivesearch import selective_search

    _, regions = selective_search(rgb, scale=500, sigma=0.9, min_size=10)
    rectangles = dict.fromkeys(region["rect"] for region in regions)
    return [(x, y, x + w + 1, y + h + 1) for x, y, w, h in rectangles]


def selsearch(rgb, preset, rank=None):
    found = propose(rgb, preset, rank=rank)
    return found.boxes, found.confidence


if __name__ == "__main__":
    cv2.setNumThreads(1)
    if sys.argv[1] == "selsearch":
        from selsearch_cli import propose
    methods = {"OpenCV": opencv, "dlib": dlib, "selectivesearch": pypi, "selsearch": selsearch}
    for line in sys.stdin:
        image = np.load(line.strip())
        started = time.process_time()
        result = methods[sys.argv[1]](image, *sys.argv[2:])
        seconds = time.process_time() - started
        boxes, confidence = result if isinstance(result, tuple) else (result, None)
        table = np.full((len(boxes), 5), np.nan)
        table[:, :4] = np.reshape(boxes, (-1, 4))
        table[:, 4] = np.nan if confidence is None else confidence
        np.save(line.strip(), table)
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        print(seconds, int(peak) / 1000, flush=True)
