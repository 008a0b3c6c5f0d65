"""Where the search's time goes, how it grows with the image, and what compiling costs.

Usage: python scripts/bench/stages.py FOLDER_OF_JPEGS
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from selsearch_cli import load_config, propose
from selsearch_cli.images import read_image
from selsearch_cli.ranking.order import rank
from selsearch_cli.search.graph_search import Spent, Stage
from selsearch_cli.search.tiles import grow_tile, plan_tiles

PRESETS = ["single", "fast", "quality", "turbo", "balanced"]
STAGES = {
    "Scale, colour": [Stage.SCALING, Stage.COLOUR],
    "Edges, sort": [Stage.EDGES],
    "Union-find": [Stage.UNION_FIND],
    "Regions": [Stage.REGIONS],
    "Histograms": [Stage.BINS, Stage.HISTOGRAMS],
    "Grouping": [Stage.GROUPING],
}


def stage_seconds(config, images):
    """CPU seconds per image of each of STAGES, and of the ranking."""
    spent, ranking = Spent(), 0
    for image in images:
        (whole,) = plan_tiles(image.shape[1], image.shape[0], config)
        forest = grow_tile(image, whole, spent=spent)
        started = time.thread_time_ns()
        rank(forest, config, 0)
        ranking += time.thread_time_ns() - started
    totals = {
        name: sum(nanoseconds for (stage, _), nanoseconds in spent.items() if stage in some)
        for name, some in STAGES.items()
    }
    totals["Ranking"] = ranking
    return {name: total / 1e9 / len(images) for name, total in totals.items()}


def row(*cells):
    print("| " + " | ".join(f"{c:,.1f}" if isinstance(c, float) else c for c in cells) + " |")


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def cpu_seconds(work, images):
    work(images[0])
    started = time.process_time()
    for image in images:
        work(image)
    return (time.process_time() - started) / len(images)


def stages(photos):
    heading("ms", *STAGES, "Ranking", "All")
    for preset in PRESETS:
        whole = cpu_seconds(partial(propose, config=preset), photos)
        parts = stage_seconds(load_config(preset), photos).values()
        row(f"`{preset}`", *(1000 * seconds for seconds in (*parts, whole)))


def growth(photos):
    """Photos are laid side by side, as enlarging one would make it smoother."""
    config = replace(load_config("fast"), max_megapixels=None)
    tiles = [cv2.resize(photo, (500, 400)) for photo in photos]
    heading("`fast` at full resolution", "Megapixels", "ms per megapixel", "Of it, grouping", "MB")
    for kind in ("photos", "noise"):
        for side in (1, 3, 10):
            rows = [np.hstack(tiles[i * side : (i + 1) * side]) for i in range(side)]
            image = np.vstack(rows)
            if kind == "noise":
                image = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
            tracemalloc.start()
            seconds = cpu_seconds(partial(propose, config=config), [image])
            memory, megapixels = tracemalloc.get_traced_memory()[1] / 1e6, image.size / 3e6
            tracemalloc.stop()
            grouping = stage_seconds(config, [image])["Grouping"]
            per_megapixel = (1000 * one / megapixels for one in (seconds, grouping))
            row(kind, megapixels, *per_megapixel, f"{memory:,.0f}")


def ties():
    """Patterns in which one region has thousands of equally similar neighbours."""
    (y, x), random = np.indices((316, 316)), np.random.default_rng(0)
    patterns = {
        "Noise": random.integers(0, 256, (316, 316, 3)),
        "Dots": (y & x & 1) * 255,
        "Dots of two greys": (y & x & 1) * np.where((x + y) // 2 % 2, 255, 120),
        "Dominoes": y % 2 * np.choose(x % 3, [0, 255, 120]),
        "Dashes": x % 2 * (y % 8 > 0) * 255,
        "Chessboard": (x + y) % 2 * 255,
    }
    similarities = ["CTSF", "C", "T", "F"]
    group = {"colour_spaces": "RGB", "k": 1, "min_region": 1, "sigma": 0, "neighbours": 4}
    configs = [{"strategies": {**group, "similarities": one}} for one in similarities]
    heading("316 × 316 with k = 1, seconds", *similarities)
    for name, pattern in patterns.items():
        image = pattern.astype(np.uint8)
        row(name, *(cpu_seconds(partial(propose, config=one), [image]) for one in configs))


def children_seconds():
    return os.times().children_user + os.times().children_system


def first_compile():
    heading("First call", "Seconds")
    for options in ("'fast'", "'balanced'", "'balanced', rank='learned'"):
        code = f"import numpy, selsearch_cli as s; s.propose(numpy.eye(64), {options})"
        with tempfile.TemporaryDirectory() as empty:
            started = children_seconds()
            environment = os.environ | {"NUMBA_CACHE_DIR": empty}
            subprocess.run([sys.executable, "-c", code], env=environment, check=True)
            row(f"`{options}`", children_seconds() - started)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    loaded = [read_image(path).pixels for path in sorted(Path(sys.argv[1]).glob("*.jpg"))[:100]]
    stages(loaded)
    growth(loaded)
    ties()
    first_compile()
