"""Time and peak memory of planning, running, resuming, merging and reading, on many tiny images.

python scripts/bench/scale.py 10000 100000 1000000
"""

import argparse
import os
import signal
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from PIL import Image
from runs import Cost, finish, measure, start

from selsearch_cli import open_proposals
from selsearch_cli.sources.shards import Shard, shard_of
from selsearch_cli.store.writer import write_records

CONFIG = "strategies: {colour_spaces: I, similarities: S, k: 10}\nmin_side: 0"
N_SHARDS = 16
PER_FOLDER = 1000
READ = """
import sys
from selsearch_cli import open_proposals
with open_proposals(sys.argv[1]) as file:
    assert len(file["0005/0123.bmp"])
"""


def make_links(folder: Path, n_images: int) -> None:
    image = Image.new("RGB", (16, 16), "white")
    image.paste("blue", (4, 4, 12, 10))
    for number in range(n_images):
        path = f"{folder}/{number // PER_FOLDER:04}/{number % PER_FOLDER:04}.bmp"
        if number % PER_FOLDER == 0:
            os.makedirs(os.path.dirname(path))
            image.save(first := path)
        else:
            os.link(first, path)


def run_once(arguments: list[object], stop_at: int | None = None) -> tuple[float, Cost]:
    """The seconds until the search starts, and the cost of the whole command."""
    started = time.perf_counter()
    process = start(*arguments)
    assert process.stderr
    assert any(line.startswith("Searching") for line in iter(process.stderr.readline, ""))
    planning = time.perf_counter() - started
    if stop_at:
        resume = Path(f"{arguments[-1]}.resume")
        while sum(path.stat().st_size for path in resume.iterdir()) < stop_at:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    return planning, finish(process, started, 130 if stop_at else 0)


def cut_into_shards(whole: Path) -> list[Path]:
    """The files that sharded runs would make, without searching every image once more."""
    paths = [whole.with_name(f"{number}.h5") for number in range(N_SHARDS)]
    with open_proposals(whole) as file:
        shards = [shard_of(name.removesuffix(".bmp").encode(), N_SHARDS) for name in file]
        for number, path in enumerate(paths):
            header = replace(file.header, shard=Shard(number, N_SHARDS))
            own = (i for i, shard in enumerate(shards) if shard == number)
            write_records(path, header, file.records(own))
    return paths


def main(n_images: int, scratch: Path) -> None:
    def show(step: str, cost: Cost) -> None:
        print(
            f"{n_images:>9,} {step:<26}{cost.seconds:7.1f} s, own CPU {cost.parent_cpu:6.1f} s,"
            f" workers' {cost.worker_cpu:6.1f} s, own peak {cost.parent_mb:4.0f} MB",
            flush=True,
        )

    make_links(scratch / "images", n_images)
    (scratch / "config.yaml").write_text(CONFIG)
    output = scratch / "out.h5"
    arguments = ["run", scratch / "images", "-c", scratch / "config.yaml", "-o", output]
    planning, first = run_once(arguments, stop_at=100 * n_images)
    resuming, second = run_once(arguments)
    print(f"{n_images:>9,} planning {planning:.1f} s; planning a resume {resuming:.1f} s")
    show("run, until Ctrl-C", first)
    show("run, the rest", second)
    show("rerun with nothing to do", measure(*arguments))
    show(
        f"merge {N_SHARDS} shards", measure("merge", *cut_into_shards(output), "-o", scratch / "m")
    )
    show("read one image", measure(output, code=READ))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", type=int, nargs="+", help="numbers of images, from 10000 up")
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as temporary:
            main(size, Path(temporary))
