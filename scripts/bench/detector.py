"""CPU time of each step of detection on one core, beside OpenCV's Fast proposals alone.

python scripts/bench/detector.py model.h5 VOC2007/JPEGImages --peers .venv-peers/bin/python
"""

import argparse
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
from threadpoolctl import threadpool_limits

from selsearch_cli import propose
from selsearch_cli.detector.model import load_detector
from selsearch_cli.detector.warm_up import warm_up
from selsearch_cli.detector.words import to_grid, word_maps
from selsearch_cli.images import read_image
from selsearch_cli.sources.listing import list_images

PEER = """
import sys, time, cv2
cv2.setNumThreads(1)
started = time.process_time()
for path in sys.argv[1:]:
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.imread(path))
    search.switchToSelectiveSearchFast()
    search.process()
print(time.process_time() - started)
"""


def main(model: Path, paths: list[Path], peers: Path | None) -> None:
    detector = load_detector(model)
    config, seconds = detector.config, Counter[str]()
    warm_up(config, search=True)

    def timed(name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        started = time.process_time()
        result = function(*arguments, **options)
        seconds[name] += time.process_time() - started
        return result

    for path in paths:
        pixels = timed("Decoding", read_image, path).pixels
        found = timed("Proposals", propose, pixels, config.proposals, top=config.top, regions=False)
        maps = timed("Descriptors and words", word_maps, pixels, detector.codebooks, config)
        on_grid = to_grid(found.boxes, found.width, found.height, config)
        scores = timed(
            f"{len(detector.classes)} classes",
            detector.grid_scores,
            maps,
            on_grid,
            config.shortlist,
        )
        timed("Suppression", detector.select, found.boxes, scores)
    seconds["All"] = seconds.total()
    if peers:
        seconds["OpenCV's Fast mode"] = float(subprocess.check_output([peers, "-c", PEER, *paths]))
    for name, total in seconds.items():
        print(f"{name:24}{1000 * total / len(paths):8.1f} ms per image")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--list", type=Path)
    parser.add_argument("--images", type=int, default=50)
    parser.add_argument("--peers", type=Path, help="a Python that has opencv-contrib")
    given = parser.parse_args()
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(
            given.model,
            [Path(str(one)) for one in list_images([given.folder], given.list)][: given.images],
            given.peers,
        )
