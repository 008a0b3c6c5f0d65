"""Measure what `selsearch run` adds to the search: workers, files, memory and start-up.

python scripts/bench/runs.py VOC2007/JPEGImages --images 1000
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from selsearch_cli import load_config, open_proposals, propose
from selsearch_cli.api import warm_up
from selsearch_cli.config import DEFAULT_PRESET
from selsearch_cli.images import read_image
from selsearch_cli.sources.listing import list_images
from selsearch_cli.store.writer import write_records

# Linux hands a process's peak memory on to its children through exec; VmHWM starts afresh.
REPORT = """
import atexit, json, re, resource
def report():
    own, workers = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    print(json.dumps([sum(own[:2]), sum(workers[:2]), peak / 1000, workers.ru_maxrss / 1000]))
atexit.register(report)
"""
COMMAND = "from selsearch_cli.cli import main; main()"
DEPENDENCIES = "import click, cv2, h5py, joblib, numba, numpy, PIL.Image, pillow_heif, tqdm, yaml"


class Cost(NamedTuple):
    seconds: float
    parent_cpu: float
    worker_cpu: float
    parent_mb: float
    worker_mb: float


def start(*arguments: object, code: str = COMMAND) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", REPORT + code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process: subprocess.Popen[str], started: float, status: int = 0) -> Cost:
    printed, messages = process.communicate()
    if process.returncode != status:
        sys.exit(messages)
    return Cost(time.perf_counter() - started, *json.loads(printed.splitlines()[-1]))


def measure(*arguments: object, code: str = COMMAND) -> Cost:
    started = time.perf_counter()
    return finish(start(*arguments, code=code), started)


def main(folder: Path, n_images: int, preset: str, scratch: Path) -> None:
    listing = list_images([folder])
    names = listing.names[:n_images]
    n = len(names)
    (scratch / "list.txt").write_text("\n".join(names))
    output = scratch / "out.h5"

    def run(*arguments: object) -> Cost:
        output.unlink(missing_ok=True)
        return measure("run", *arguments, "-c", preset, "-o", output)

    config = load_config(preset)
    warm_up(config)
    pairs = [(run(listing.source.locate(names[0])), measure(code=DEPENDENCIES)) for _ in range(5)]
    alone, imports = map(min, zip(*pairs, strict=True))
    print(
        f"One image: {alone.seconds:.2f} s, {alone.seconds / imports.seconds:.1f} times the "
        f"{imports.seconds:.2f} s of importing the dependencies"
    )
    search = 0.0
    for name in names:
        pixels = read_image(listing.source.locate(name)).pixels
        started = time.process_time()
        propose(pixels, config)
        search += time.process_time() - started
    one, two = (run(folder, "--list", scratch / "list.txt", "-j", jobs) for jobs in (1, 2))
    cpu = one.parent_cpu + one.worker_cpu
    parent = (one.parent_cpu - alone.parent_cpu) / n
    print(
        f"{n} images: {one.seconds:.1f} s with one worker, {two.seconds:.1f} s with two "
        f"({one.seconds / two.seconds:.2f} times as fast)\n"
        f"CPU per image: {1000 * cpu / n:.1f} ms, of which the search is {1000 * search / n:.1f}; "
        f"the rest, start-up included, is {1 - search / cpu:.0%}\n"
        f"Peak memory: parent {two.parent_mb:.0f} MB, worker {two.worker_mb:.0f} MB"
    )
    with open_proposals(output) as file:
        header, records = file.header, list(file.records())
    started, on_main = time.process_time(), time.thread_time()
    write_records(scratch / "again.h5", header, records)
    writing, on_main = (time.process_time() - started) / n, (time.thread_time() - on_main) / n
    print(
        f"Parent's CPU per image: {1000 * (parent - writing):.2f} ms while workers search, then "
        f"{1000 * writing:.2f} ms to write, of which threads share {1000 * (writing - on_main):.2f}"
    )
    bare = replace(header, config=replace(config, regions=False))
    write_records(scratch / "bare.h5", bare, records)
    sizes = [path.stat().st_size / n / 1000 for path in (output, scratch / "bare.h5")]
    print("File: {:.1f} KB per image with regions, {:.1f} without".format(*sizes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--preset", default=DEFAULT_PRESET)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(given.folder, given.images, given.preset, Path(temporary))
