"""Time the commands and Python calls that jobs are planned by, and rewrite docs/figures/costs.md.

It takes under five minutes on an idle machine.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import click
import cv2
import numpy as np
from PIL import Image

from selsearch_cli import list_images, load_config, open_proposals, propose, run
from selsearch_cli.store.layout import Header, Record, Shard
from selsearch_cli.store.writer import write_records

PAGE = Path(__file__).parents[2] / "docs/figures/costs.md"
SELSEARCH = Path(sys.executable).with_name("selsearch")


class Job(NamedTuple):
    """A command that runs on two numbers of images. It names inputs as {attributes of `Inputs`}."""

    label: str
    sizes: tuple[int, int]
    arguments: str


OUT = "-j 1 -o out"
ANNOTATED = f"{{images}} --coco {{coco}} {OUT}"
JOBS = [
    Job("`run`", (5, 65), f"run {{images}} {OUT}"),
    Job("`run -c turbo`", (5, 245), f"run {{images}} -c turbo {OUT}"),
    Job("`run -c quality`", (2, 22), f"run {{images}} -c quality {OUT}"),
    Job("`run --rank learned`", (2, 32), f"run {{images}} --rank learned {OUT}"),
    Job("`run`, 64 × 48 pixels", (5, 365), f"run {{thumbnails}} {OUT}"),
    Job("`run`, 12 megapixels", (2, 22), f"run {{large}} {OUT}"),
    Job("`run --object-size 50:220`, 6.6 megapixels", (1, 6),
        f"run {{scenes}} --object-size 50:220 {OUT}"),
    Job("`merge`", (60, 660), f"merge {{shards}}/0 {{shards}}/1 {{shards}}/2 {OUT}"),
    Job("`eval`", (60, 1260), "eval {stored} --coco {coco}"),
    Job("`eval --regions`", (60, 180), "eval {stored} --coco {coco} --regions"),
    *(Job(f"`export --format {name}`", (60, most), f"export {{stored}} --format {name} {options}")
      for name, most, options in [
          ("detectron2", 1260, "--coco {coco} -o out"), ("csv", 300, "-o out"),
          ("yolo", 660, OUT), ("yolo-seg", 240, OUT), ("crops", 240, OUT),
      ]),
    Job("`tune --grid balanced`", (10, 40), f"tune {ANNOTATED} --grid balanced"),
    Job("`ranker train`", (10, 30), f"ranker train {ANNOTATED}"),
    Job("`detector train`", (3, 9), f"detector train --images {ANNOTATED} --classes person"),
    Job("`detector run`", (1, 7), f"detector run {{detector}} {{images}} {OUT}"),
    Job("`parts train`", (10, 40),
        f"parts train {{images}} --background {{background}} --max-images {{size}} {OUT}"),
    Job("`parts run`", (5, 65), f"parts run {{parts}} {{images}} {OUT}"),
    Job("`show`", (60, 60), "show {stored} 000000.jpg -o out.png"),
    Job("`report --coco`", (60, 1260), "report {stored} --coco {coco} -o out"),
]  # fmt: skip

# A child's peak memory starts at its parent's, so a small process starts and measures the job.
MEASURED = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status)
"""


class Inputs:
    """Inputs of `size` images. Each is made on first use."""

    def __init__(self, data: Path, root: Path, size: int) -> None:
        self._data, self._root, self.size = data, root, size
        self._folder = Path(tempfile.mkdtemp(dir=root))
        self._truth = json.loads((data / "coco/instances_val.json").read_bytes())
        self._sources = [data / "coco/val" / one["file_name"] for one in self._truth["images"]]
        self.background = data / "caltech/background"

    def __getitem__(self, name: str) -> str:
        return str(getattr(self, name))

    @cached_property
    def images(self) -> Path:
        return self._linked("images", self._sources)

    @cached_property
    def large(self) -> Path:
        """A COCO image enlarged, with grain so that it is not too quick to decode."""
        pixels = np.asarray(Image.open(self._sources[0]).resize((4000, 3000)))
        grain = np.random.default_rng(0).integers(0, 8, pixels.shape, np.uint8)
        Image.fromarray(pixels.clip(0, 248) + grain).save(self._folder / "large.jpg", quality=90)
        return self._linked("large", [self._folder / "large.jpg"])

    @cached_property
    def scenes(self) -> Path:
        return self._linked("scenes", sorted((self._data / "scenes/aircraft/images").iterdir()))

    @cached_property
    def thumbnails(self) -> Path:
        for path in self._sources:
            Image.open(path).resize((64, 48)).save(self._folder / path.name)
        return self._linked("thumbnails", [self._folder / path.name for path in self._sources])

    @cached_property
    def stored(self) -> Path:
        return self._stored("stored.h5", self._records())

    @cached_property
    def shards(self) -> Path:
        for i in range(3):
            self._stored(f"shards/{i}", self._records()[i::3], Shard(i, 3))
        return self._folder / "shards"

    @cached_property
    def coco(self) -> Path:
        """A COCO file for `images`, which lists them out of name order, as real ones do."""
        images, objects = [], []
        for i, image in self._numbered(self._truth["images"]):
            own = [one for one in self._truth["annotations"] if one["image_id"] == image["id"]]
            size = {side: image[side] for side in ("width", "height")}
            images.append({"id": i, "file_name": f"{i:06}.jpg"} | size)
            objects += [one | {"image_id": i, "id": 1000 * i + n} for n, one in enumerate(own, 1)]
        np.random.default_rng(0).shuffle(images)
        path = self._folder / "coco.json"
        path.write_text(json.dumps(self._truth | {"images": images, "annotations": objects}))
        return path

    @property
    def detector(self) -> Path:
        return self._model("detector")

    @property
    def parts(self) -> Path:
        return self._model("parts")

    def _numbered(self, items: Iterable[Any]) -> Iterable[tuple[int, Any]]:
        return enumerate(islice(cycle(items), self.size))

    def _linked(self, name: str, paths: list[Path]) -> Path:
        (self._folder / name).mkdir()
        for i, path in self._numbered(paths):
            (self._folder / name / f"{i:06}{path.suffix}").symlink_to(path)
        return self._folder / name

    def _records(self) -> list[Record]:
        records = self._numbered(map(_searched, self._sources))
        return [record._replace(name=f"{i:06}.jpg") for i, record in records]

    def _stored(self, name: str, records: Iterable[Record], shard: Shard | None = None) -> Path:
        header = Header.new(load_config(), folder=str(self.images), shard=shard)
        write_records(self._folder / name, header, records)
        return self._folder / name

    def _model(self, command: str) -> Path:
        """What the smaller job of `command train` wrote. Its cost is cached, so it runs once."""
        job = next(job for job in JOBS if job.arguments.startswith(f"{command} train"))
        return measure(job, inputs_at(self._data, self._root, job.sizes[0])).folder / "out"

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))


inputs_at = cache(Inputs)


@cache
def _searched(path: Path) -> Record:
    return Record.of(path.name, propose(path), digest=list_images([path])[0].digest())


class Cost(NamedTuple):
    """CPU time with the workers', the largest process's peak, and where the job ran."""

    seconds: float
    megabytes: float
    folder: Path


@cache
def measure(job: Job, inputs: Inputs) -> Cost:
    arguments = [word.format_map(inputs) for word in job.arguments.split()]
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for _ in range(2):
        done = subprocess.run(
            [sys.executable, "-c", MEASURED, SELSEARCH, *arguments],
            cwd=(folder := inputs.scratch()), env=os.environ | one_thread,
            capture_output=True, text=True,
        )  # fmt: skip
        if done.returncode:
            raise click.ClickException(f"{job.label} failed:\n{done.stderr}")
        if "Compiling the kernels" not in done.stderr:  # or else once more, from the cache
            break
    seconds, megabytes = map(float, done.stdout.split()[-2:])
    return Cost(seconds, megabytes, folder)


def command_rows(data: Path, root: Path, only: str) -> Iterator[list[str]]:
    """The two sizes give a straight line: a fixed time, and a time per image."""
    for job in JOBS:
        if re.search(only, job.label):
            few, many = job.sizes
            small, large = (measure(job, inputs_at(data, root, size)) for size in job.sizes)
            slope = max(large.seconds - small.seconds, 0) / max(many - few, 1)
            fixed, per_image = small.seconds - few * slope, _rounded(1000 * slope) if slope else ""
            yield [job.label, _rounded(fixed), per_image, _rounded(large.megabytes), f"{many:,}"]


def call_rows(data: Path, root: Path, only: str) -> Iterator[list[str]]:
    """Each call on a photo and on a large one: the best of five, after one that loads the code."""
    inputs = inputs_at(data, root, 1)
    columns = [_calls(folder, inputs.scratch()) for folder in (inputs.images, inputs.large)]
    for label in columns[0]:
        if re.search(only, label):
            runs = (timeit.repeat(one[label], timer=time.process_time, number=1, repeat=6)
                    for one in columns)  # fmt: skip
            yield [label, *(_rounded(1000 * min(seconds[1:])) for seconds in runs)]


def _calls(folder: Path, scratch: Path) -> dict[str, Any]:
    (path,) = folder.iterdir()
    run(list_images([folder]), scratch / "p.h5", jobs=1)
    file = open_proposals(scratch / "p.h5")
    found, read = file[path.name], partial(file.read, 0)
    box = found.select(1, max_area=0.5).boxes[0]
    return {
        "Pillow's decoding, to compare": lambda: Image.open(path).load(),
        "`propose(path)`": lambda: propose(path),
        '`propose(path, "turbo")`': lambda: propose(path, "turbo"),
        "`file.image(name)`": lambda: file.image(path.name),
        "`file[name]`": lambda: file[path.name],
        "`select(max_overlap=0.3)`": lambda: found.select(max_overlap=0.3),
        "`masks((224, 224))` of 30 boxes, first call": lambda: read(30).masks((224, 224)),
        "`segment(box)`, first call": lambda: read().segment(box),
        "`segment(box)`, later calls": lambda: found.segment(box),
        "`redraw(seed)`": lambda: read().redraw(1),
    }


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", default="", help="A regular expression for the rows to time.")
def main(data: Path, only: str) -> None:
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as root:
        for rows in (command_rows, call_rows):
            for cells in rows(data.absolute(), Path(root), only):
                click.echo(line := f"| {' | '.join(cells)} |")
                start, lines = f"| {cells[0]} |", PAGE.read_text("utf-8").splitlines()
                if not any(one.startswith(start) for one in lines):
                    click.echo(f"{PAGE} has no such row. Add it.", err=True)
                page = "".join(f"{line if one.startswith(start) else one}\n" for one in lines)
                PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
