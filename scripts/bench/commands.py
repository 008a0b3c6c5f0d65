"""Time every command and Python call at two sizes, each beside a peer or a lower bound.

The tables of the SECTIONS (default: all) replace those in docs/costs.md.
"""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from PIL import Image

from selsearch_cli import list_images, load_config, open_proposals, propose, run
from selsearch_cli.export.formats import DATASETS, FORMATS
from selsearch_cli.store.layout import Header, Record, Shard
from selsearch_cli.store.writer import write_records

PAGE = Path(__file__).parents[2] / "docs/costs.md"
SELSEARCH = Path(sys.executable).with_name("selsearch")
MOST_TIMES = 3  # its bound that a job may take without a reason
CALLS = ("images", "reading")  # the sections of Python calls


class Bound(NamedTuple):
    """Python code. Like a job's, it names its inputs as {attributes of `Inputs`}."""

    label: str
    code: str


class Job(NamedTuple):
    """`code` is a command's arguments or, in CALLS, Python of which the last line is timed.

    It runs at `size` and at ten times it, or once if that is 0.
    """

    label: str
    size: float
    code: str
    bound: Bound
    reason: str = ""


def each_image(label: str, imports: str, work: str, folder: str) -> Bound:
    paths = f"sorted(glob.glob({{{folder}!r}} + '/*'))"
    return Bound(label, f"import glob, {imports}\nfor path in {paths}: {work}")


def searching(folder: str, preset: str = "balanced") -> Bound:
    return each_image("`propose`", "selsearch_cli as s", f"s.propose(path, '{preset}')", folder)


def reading(file: str, label: str = "h5py", work: str = "pass", before: str = "") -> Bound:
    """h5py reads the names and, in blocks, all boxes and scores."""
    return Bound(
        label,
        f"import h5py, json\nfile = h5py.File({{{file}!r}})\nfile['images/name'][:]\n{before}\n"
        "for i in range(0, len(file['boxes']), 2**16):\n"
        f"    boxes, scores = file['boxes'][i : i + 2**16], file['scores'][i : i + 2**16]; {work}",
    )


IMPORTS = Bound("Importing NumPy and h5py", "import numpy, h5py")
DECODED_MASKS = """
import pycocotools.coco, zlib
truth = pycocotools.coco.COCO({coco!r})
for one in truth.anns.values(): truth.annToMask(one)
starts, data = file['regions/start'][:], file['regions/data']
for first, end in zip(starts, starts[1:]): zlib.decompress(data[first:end])
"""
COCOEVAL = """
import h5py, numpy as np, pycocotools.coco, pycocotools.cocoeval
file, truth = h5py.File({full!r}), pycocotools.coco.COCO({coco!r})
ids = np.repeat(np.arange(len(truth.imgs)), np.diff(file['images/start']))
boxes, scores = file['boxes'][:], file['scores'][:]
rows = np.column_stack([ids, boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores, ids * 0 + 1])
scorer = pycocotools.cocoeval.COCOeval(truth, truth.loadRes(rows[scores >= 0.001]), 'bbox')
scorer.params.useCats, scorer.params.maxDets = 0, [10, 100, 1000]
scorer.evaluate(), scorer.accumulate()
"""
COPY = """
import h5py
file, out = h5py.File({full!r}), h5py.File('out', 'w')
for key in 'boxes', 'scores', 'regions/data': out.create_dataset_like(key, file[key])[:] = file[key]
"""
RESAVE = """
import h5py, PIL.Image
h5py.File({%s!r})['boxes'][:20]
image = PIL.Image.open({%s!r})
image.thumbnail((1600, 1600)), image.save('out.png', compress_level=3)
"""
FEW_JSON = "json.load(open({few_coco!r}))"
PLOT = "import matplotlib.figure as f; one = f.Figure(); one.subplots(1, 3); one.savefig('o.png')"
RESAVED = Bound("h5py, Pillow", RESAVE % ("few", "first_image"))
RESAVED_LARGE = Bound("h5py, Pillow", RESAVE % ("large_file", "large_photo"))
LOADED = Bound("`json.load`", "import json, numpy; json.load(open({detections!r}))")
SIFT = each_image(
    "OpenCV's SIFT", "cv2",
    "cv2.SIFT.create().detectAndCompute(cv2.resize(cv2.imread(path, 0), (224, 168)), None)",
    "images",
)  # fmt: skip
DECODED = Bound("Pillow's decoding", "Image.open({photo!r}).load()")
LARGE = "{large_file} photo.jpg -o out.png"
ANNOTATED = "{images} --coco {coco} -j 1 -o out"
EXAMPLES = "{images} --background {background} --max-images {size} -j 1"
PERSONS = "--coco {coco} --classes person"
OPENED = """
file, order = open_proposals({full!r}), np.random.default_rng(0).permutation({size})[:100].tolist()
bare = {{key: h5py.File({full!r})[key] for key in ('images/start', 'boxes', 'scores')}}
"""
FOUND = "file = open_proposals({photo_file!r}); found = file.read(0)\n"
LABELS = FOUND + "labels = np.zeros((found.height, found.width), np.uint8)\n"
TEXT = reading("full", "h5py, `json.dumps`", "json.dumps(boxes.tolist())")

SECTIONS = {
    "files": [
        Job("`--help`", 0, "--help", IMPORTS),
        Job("`config`", 0, "config", IMPORTS),
        Job("`run`, COCO", 10, "run {images} -j 1 -o out", searching("images")),
        Job("`run`, 12 megapixels", 2, "run {large} -j 1 -o out", searching("large")),
        Job("`run`, awkward formats", 18, "run {formats} -j 1 -o out", searching("formats")),
        Job("`run`, thumbnails", 50, "run {thumbnails} -j 1 -o out", searching("thumbnails")),
        Job("`run`, noise", 2, "run {noise} -j 1 -o out", searching("noise")),
        Job("`merge`", 100, "merge {shards}/0 {shards}/1 {shards}/2 -j 1 -o out",
            Bound("h5py copies", COPY)),
        Job("`info`", 10_000, "info {few}", reading("few")),
    ],
    "eval": [
        Job("`eval`", 100, "eval {full} --coco {coco}",
            reading("full", "h5py, `json.load`", before="json.load(open({coco!r}))"), "numba"),
        Job("`eval`", 6, "eval {full} --coco {coco}", Bound("pycocotools", COCOEVAL)),
        Job("`eval`, 10 boxes", 10_000, "eval {few} --coco {few_coco}",
            reading("few", "h5py, `json.load`", before=FEW_JSON), "checks"),
        Job("`eval --regions`", 60, "eval {full} --coco {coco} --regions",
            reading("full", "h5py, zlib, pycocotools' masks", before=DECODED_MASKS), "regions"),
    ],
    "export": [
        *(Job(f"`{name}`", 100, f"export {{full}} --format {name} --coco {{coco}} -o out",
              TEXT if name in ("soco", "orl", "coco", "csv") else reading("full"),
              "writing")
          for name in FORMATS),
        Job("`csv`, selected", 100, "export {full} --format csv --max-overlap 0.3 --top 10 -o out",
            reading("full"), "numba"),
        *(Job(f"`{name}`", 100, f"export {{full}} --format {name} -j 1 -o out",
              each_image("Pillow's decoding", "PIL.Image", "PIL.Image.open(path).load()", "images"),
              "regions" if name in ("yolo-seg", "coco-dataset") else "numba")
          for name in DATASETS),
        Job("`detectron2`, 10 boxes", 10_000,
            "export {few} --format detectron2 --coco {few_coco} -o out",
            reading("few", "h5py, `json.load`", before=FEW_JSON), "checks"),
    ],
    "pictures": [
        Job("`show`", 10_000, "show {few} 000000.jpg -o out.png", RESAVED, "imports"),
        Job("`show`, 12 megapixels", 0, f"show {LARGE}", RESAVED_LARGE),
        Job("`show --masks`, the same", 0, f"show {LARGE} --masks", RESAVED_LARGE, "numba"),
        Job("`show --levels`, the same", 0, f"show {LARGE} --levels", RESAVED_LARGE, "numba"),
        Job("`report`", 10_000, "report {few} -o out", reading("few", "h5py, a plot", before=PLOT)),
    ],
    "training": [
        Job("`tune --grid balanced`", 10, f"tune {ANNOTATED} --grid balanced", searching("images")),
        Job("`ranker train`", 10, f"ranker train {ANNOTATED}", searching("images"), "learning"),
    ],
    "detector": [
        Job("`detector train`", 3, f"detector train {PERSONS} --images {{images}} -j 1 -o out",
            searching("images", "fast"), "descriptors"),
        Job("`detector run`", 3, "detector run {detector} {images} -j 1 -o out",
            searching("images", "fast"), "descriptors"),
        Job("`detector curve`", 2,
            "detector curve {detector} --coco {coco} --images {images} -j 1",
            searching("images", "fast"), "descriptors"),
        Job("`detector eval`", 500, f"detector eval {{detections}} {PERSONS}", LOADED, "numba"),
        Job("`detector show`", 500, "detector show {detections} {images} -o out.jpg", LOADED,
            "numba"),
    ],
    "parts": [
        Job("`parts train`", 10, f"parts train {EXAMPLES} -o out", SIFT, "keypoints"),
        Job("`parts eval --splits 2`", 10, f"parts eval {EXAMPLES} --splits 2", SIFT, "keypoints"),
        Job("`parts run`", 10, "parts run {parts} {images} -j 1 -o out", SIFT, "keypoints"),
        Job("`parts show`", 10, "parts show {parts} {images} -j 1 -o out.png", SIFT, "keypoints"),
    ],
    "images": [
        Job("`propose`", 0.3, "propose({photo!r})", DECODED, "search"),
        Job("`propose`", 1.2, "propose({photo!r})", DECODED, "search"),
        Job("`propose`, thumbnail", 0.003, "propose({photo!r})", DECODED, "search"),
        Job("`propose`, noise", 0.3, "propose({noise_photo!r})",
            Bound(DECODED.label, "Image.open({noise_photo!r}).load()"), "search"),
        Job("`read_image`", 1.2, "read_image({photo!r})", DECODED),
        Job("`crops` of a file", 1.2, FOUND + "list(found.crops({photo!r}))", DECODED),
        Job("`xywh`", 0, FOUND + "found.xywh",
            Bound("A subtraction", FOUND + "found.boxes - found.boxes[0]")),
        Job("The first `mask`", 1.2, FOUND + "file.read(0).mask(9)",
            Bound("Decoding it from PNG", "Image.open({png_mask!r}).load()"), "regions"),
        Job("A further `mask`", 1.2, FOUND + "found.mask(9)",
            Bound("`labels == 9`", LABELS + "labels == 9"), "regions"),
        Job("`rle`", 1.2, FOUND + "found.rle(9)",
            Bound("pycocotools' `encode`", LABELS + "encode(labels.T)")),
        Job("`redraw`", 1.2, FOUND + "file.read(0).redraw(1)",
            Bound("`propose`", "propose({photo!r})")),
    ],
    "reading": [
        Job("Open, and read an image", 10_000, "open_proposals({few!r})['000999.jpg']",
            Bound("h5py", "rows(h5py.File({few!r}), 999)"), "config"),
        Job("`file[name]`, 100 images", 100, OPENED + "for i in order: file[f'{{i:06}}.jpg']",
            Bound("h5py", OPENED + "for i in order: rows(bare, i)")),
        Job("`scan`", 100, OPENED + "for _ in file.scan(): pass",
            Bound("h5py", OPENED + "bare['boxes'][:], bare['scores'][:]")),
        Job("`scan`, 10 boxes", 10_000, "for _ in open_proposals({few!r}).scan(): pass",
            Bound("h5py, `np.split`", "split(h5py.File({few!r}))"), "checks"),
    ],
}  # fmt: skip

TIMED = """
import h5py, numpy as np, selsearch_cli, sys, time, timeit
from PIL import Image
from pycocotools.mask import encode
from selsearch_cli import open_proposals
from selsearch_cli.images import read_image

def propose(path):
    return selsearch_cli.propose(path)  # only now is numba loaded

def rows(file, i):
    first, end = file['images/start'][i : i + 2]
    return file['boxes'][first:end], file['scores'][first:end]

def split(file):
    return [np.split(file[key][:], file['images/start'][:]) for key in ('boxes', 'scores')]

set_up, _, call = sys.argv[1].rpartition('\\n')
exec(set_up)
timer = timeit.Timer(call, timer=time.process_time, globals=globals())
timer.timeit(1)
number = 1 + int(0.01 / timer.timeit(1))
print(min(timer.repeat(3, number)) / number)
"""
# A child's peak memory starts at its parent's, so a small process starts and measures the job.
MEASURED = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status)
"""


class Inputs:
    """Inputs of `size` images or, for one photo, megapixels. Each is made on first use."""

    def __init__(self, data: Path, root: Path, size: float) -> None:
        self._data, self._root, self.size = data, root, size
        self._folder = Path(tempfile.mkdtemp(dir=root))
        self._truth = json.loads((data / "coco/instances_val.json").read_bytes())
        self._sources = [data / "coco/val" / one["file_name"] for one in self._truth["images"]]
        self.background, self.first_image = data / "caltech/background", self._sources[0]

    def __getitem__(self, name: str) -> str:
        return str(getattr(self, name))

    @cached_property
    def images(self) -> Path:
        return self._linked("images", self._sources)

    @cached_property
    def large(self) -> Path:
        return self._linked("large", [self.large_photo])

    @cached_property
    def noise(self) -> Path:
        return self._linked("noise", [self._at(0.3).noise_photo])

    @cached_property
    def formats(self) -> Path:
        with (self._data / "formats.csv").open() as file:
            names = [row["file"] for row in csv.DictReader(file) if row["pillow_reads"] == "yes"]
        return self._linked("formats", [self._data / "formats" / one for one in _shuffled(names)])

    @cached_property
    def thumbnails(self) -> Path:
        for path in self._sources:
            Image.open(path).resize((64, 48)).save(self._folder / path.name)
        return self._linked("thumbnails", [self._folder / path.name for path in self._sources])

    @cached_property
    def photo(self) -> Path:
        """A COCO image at another size, with grain so that decoding costs what a photo's does."""
        pixels = np.asarray(Image.open(self.first_image).resize(self._shape[1::-1]))
        grain = np.random.default_rng(0).integers(0, 8, self._shape, np.uint8)
        return self._saved("photo.jpg", pixels.clip(0, 248) + grain)

    @cached_property
    def noise_photo(self) -> Path:
        pixels = np.random.default_rng(0).integers(0, 256, self._shape, np.uint8)
        return self._saved("noise.jpg", pixels)

    @cached_property
    def photo_file(self) -> Path:
        path = self._folder / "photo.h5"
        run(list_images([self.photo]), path)
        return path

    @cached_property
    def png_mask(self) -> Path:
        with open_proposals(self.photo_file) as file:
            return self._saved("mask.png", file.read(0).mask(9))

    @property
    def large_photo(self) -> Path:
        return self._at(12).photo

    @property
    def large_file(self) -> Path:
        return self._at(12).photo_file

    @cached_property
    def full(self) -> Path:
        return self._stored("full.h5", self._records())

    @cached_property
    def few(self) -> Path:
        records = (
            one._replace(boxes=one.boxes[:10], scores=one.scores[:10]) for one in self._records()
        )
        return self._stored("few.h5", records, top=10, regions=False)

    @cached_property
    def shards(self) -> Path:
        for i in range(3):
            self._stored(f"shards/{i}", self._records()[i::3], Shard(i, 3))
        return self._folder / "shards"

    @cached_property
    def coco(self) -> Path:
        return self._annotated("coco.json", self._truth["annotations"])

    @cached_property
    def few_coco(self) -> Path:
        objects = [one | {"segmentation": []} for one in self._truth["annotations"][::4]]
        return self._annotated("few.json", objects)

    @cached_property
    def detections(self) -> Path:
        rows = [
            {"image": one.name, "label": "person", "score": -rank / 100, "box": box}
            for one in self._records()
            for rank, box in enumerate(one.boxes[:100].tolist())
        ]
        return self._dumped("detections.json", rows)

    @property
    def detector(self) -> Path:
        return self._model("detector")

    @property
    def parts(self) -> Path:
        return self._model("parts")

    @property
    def _shape(self) -> tuple[int, int, int]:
        width = round((self.size * 4e6 / 3) ** 0.5) if self.size else 640
        return width * 3 // 4, width, 3

    def _at(self, size: float) -> "Inputs":
        return inputs_at(self._data, self._root, size)

    def _numbered(self, items: Iterable[Any]) -> Iterable[tuple[int, Any]]:
        return enumerate(islice(cycle(items), int(self.size)))

    def _linked(self, name: str, paths: list[Path]) -> Path:
        (self._folder / name).mkdir()
        for i, path in self._numbered(paths):
            (self._folder / name / f"{i:06}{path.suffix}").symlink_to(path)
        return self._folder / name

    def _saved(self, name: str, pixels: np.ndarray) -> Path:
        Image.fromarray(pixels).save(self._folder / name, quality=90)
        return self._folder / name

    def _dumped(self, name: str, value: object) -> Path:
        (self._folder / name).write_text(json.dumps(value))
        return self._folder / name

    def _records(self) -> list[Record]:
        records = self._numbered(map(_searched, self._sources))
        return [record._replace(name=f"{i:06}.jpg") for i, record in records]

    def _stored(
        self, name: str, records: Iterable[Record], shard: Shard | None = None, **changes: Any
    ) -> Path:
        header = Header.new(load_config(**changes), folder=str(self.images), shard=shard)
        write_records(self._folder / name, header, records)
        return self._folder / name

    def _annotated(self, name: str, annotations: list[dict]) -> Path:
        """A COCO file for `images`, which lists them out of name order, as real ones do."""
        images, objects = [], []
        by_image = (
            (image, [one for one in annotations if one["image_id"] == image["id"]])
            for image in self._truth["images"]
        )
        for i, (image, own) in self._numbered(by_image):
            size = {side: image[side] for side in ("width", "height")}
            images.append({"id": i, "file_name": f"{i:06}.jpg"} | size)
            objects += [one | {"image_id": i, "id": 1000 * i + n} for n, one in enumerate(own, 1)]
        content = {"info": {}, "images": _shuffled(images), "annotations": objects}
        return self._dumped(name, self._truth | content)

    def _model(self, section: str) -> Path:
        """What the section's first job trains."""
        path, job = self._root / f"{section}.h5", SECTIONS[section][0]
        if not path.exists():
            measure((*command(job.code, self._at(job.size))[:-1], path))
        return path


inputs_at = cache(Inputs)


@cache
def _searched(path: Path) -> Record:
    return Record.of(path.name, propose(path), digest=list_images([path])[0].digest())


def _shuffled(items: list[Any]) -> list[Any]:
    return [items[i] for i in np.random.default_rng(0).permutation(len(items))]


def command(code: str, inputs: Inputs) -> tuple[Any, ...]:
    return SELSEARCH, *(word.format_map(inputs) for word in code.split())


@cache
def measure(arguments: tuple[Any, ...]) -> tuple[float, float]:
    """CPU seconds, workers included, and the peak MB of the largest process."""
    quiet = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_DEBUG_CACHE": "1"}
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                [sys.executable, "-c", MEASURED, *arguments],
                cwd=folder, env=os.environ | quiet, capture_output=True, text=True,
            )  # fmt: skip
        if done.returncode:
            raise click.ClickException(f"{arguments} failed:\n{done.stderr}")
        if "data saved" not in done.stdout:  # or else kernels were compiled: once more
            break
    *printed, seconds, memory = done.stdout.split()
    return float(printed[-1] if TIMED in arguments else seconds), float(memory)


def row(job: Job, is_call: bool, data: Path, root: Path) -> str:
    sizes = [job.size, 10 * job.size] if job.size else [0]
    ours, theirs = [], []
    for size in sizes:
        inputs = inputs_at(data, root, size)
        python = (sys.executable, "-c", TIMED) if is_call else (sys.executable, "-c")
        call = (*python, job.code.format_map(inputs))
        ours.append(measure(call if is_call else command(job.code, inputs)))
        theirs.append(measure((*python, job.bound.code.format_map(inputs))))
    (times, memory), (bound_times, bound_memory) = np.transpose(ours), np.transpose(theirs)
    ratios, unit = times / bound_times, 1000 if is_call else 1
    reason = (job.reason or "unexplained") if ratios.max() > MOST_TIMES else ""
    size = " / ".join(f"{one:,g}" for one in sizes if one)
    figures = [
        " / ".join(f"{float(f'{value:.2g}'):,g}" for value in values)
        for values in (unit * times, memory, unit * bound_times, bound_memory, ratios)
    ]
    cells = [job.label, size, *figures[:2], job.bound.label, *figures[2:], reason]
    return f"| {' | '.join(cells)} |"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
def main(data: Path, sections: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as root:
        for section in sections or SECTIONS:
            size = "Megapixels" if section == "images" else "Images"
            unit = "ms" if section in CALLS else "s"
            lines = [
                f"| Job | {size} | CPU {unit} | MB | Against | CPU {unit} | MB | Ratio | Why |",
                "|---|--:|--:|--:|---|--:|--:|--:|---|",
            ]
            for job in SECTIONS[section]:
                lines.append(row(job, section in CALLS, data.absolute(), Path(root)))
                click.echo(lines[-1])
            mark, table = f"<!-- {section} -->\n", "\n".join(lines) + "\n"
            page = re.sub(rf"{mark}(\|.*\n)*", mark + table, PAGE.read_text("utf-8"))
            PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
