"""Time `export`, `show` and `report` on large files, made by repeating a real file's images.

Usage: python scripts/bench_export.py FILE.h5 [IMAGES]

The exports take IMAGES (default 2,000) images with all their boxes, under ids that are not in
name order. `show` and `report` take a million images with 10 boxes each.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from selsearch_cli import load_config, open_proposals
from selsearch_cli.export.formats import FORMATS
from selsearch_cli.store.layout import Header
from selsearch_cli.store.writer import write_records

# A child's peak memory starts at its parent's, so a small process starts and measures the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
"""
READ = """
import h5py, sys
file = h5py.File(sys.argv[1])
for first in range(0, len(file["boxes"]), 2**18):
    file["boxes"][first : first + 2**18], file["scores"][first : first + 2**18]
"""
SELSEARCH = Path(sys.executable).with_name("selsearch")


def repeat(source: Path, target: Path, count: int, top: int | None = None) -> list[dict]:
    """Write `count` images, and return their COCO entries. Folder n links to the real images."""
    with open_proposals(source) as file:
        records = [one for one in file.records(top=top, regions=False) if not one.error]
        header = Header(load_config(file.config, regions=False), str(target.parent))
        folders = [f"{n:07}" for n in range(-(-count // len(records)))] if top else []
        for folder in folders:
            os.symlink(file.folder, target.parent / folder)
    copies = []
    for n in range(count):
        record = records[n % len(records)]
        name = f"{folders[n // len(records)]}/{record.name}" if top else f"{n:07}.jpg"
        copies.append(record._replace(name=name))
    write_records(target, header, copies)
    return [
        {"id": n, "file_name": one.name, "width": one.width, "height": one.height}
        for n, one in enumerate(copies)
    ]


def measure(label: str, command: list, output: Path) -> None:
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, command)])
    seconds, memory = map(float, printed.split())
    size = sum(path.stat().st_size for path in [output, *output.glob("*")] if path.is_file())
    print(f"| {label} | {seconds:.1f} | {memory:.0f} | {size / 1e6:.1f} |", flush=True)


def main(source: Path, count: int, folder: Path) -> None:
    file, coco = folder / "many.h5", folder / "many.json"
    images = repeat(source, file, count)
    np.random.default_rng(0).shuffle(images)
    coco.write_text(json.dumps({"images": images}))
    with open_proposals(file) as opened:
        print(f"{count:,} images, {opened.box_counts.sum():,} boxes\n")
    print("| Job | CPU seconds | Peak memory, MB | Output, MB |\n|---|---|---|---|")
    measure("h5py reads all boxes in order", [sys.executable, "-c", READ, file], folder / "none")
    for name in FORMATS:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            out = Path(scratch, name)
            command = [SELSEARCH, "export", file, "--format", name, "--coco", coco, "-o", out]
            measure(f"`{name}`", command, out)

    name = repeat(source, file, 1_000_000, top=10)[-1]["file_name"]
    page, picture = folder / "report.html", folder / "boxes.png"
    measure("`show`, a million images", [SELSEARCH, "show", file, name, "-o", picture], picture)
    measure("`report`, a million images", [SELSEARCH, "report", file, "-o", page], page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 2000, Path(scratch))
