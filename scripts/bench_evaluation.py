"""Time image reading and scoring on a COCO folder, and compare average recall with pycocotools'."""

import contextlib
import io
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import PIL.Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from selsearch_cli import ProposalFile, open_proposals, propose
from selsearch_cli.cli import options
from selsearch_cli.datasets.coco import CocoDataset
from selsearch_cli.evaluation.scoring import AR_COUNTS, score_files
from selsearch_cli.images import read_image
from selsearch_cli.store.writer import write_proposals


def milliseconds(work: Callable[[], object], repeat: int = 3) -> float:
    """The least CPU time of a few runs."""
    return 1000 * min(timeit.repeat(work, timer=time.process_time, repeat=repeat, number=1))


def time_reading(path: Path) -> None:
    ways = {
        "Pillow's decoding alone": lambda: PIL.Image.open(path).load(),
        "read_image": lambda: read_image(path),
        "np.asarray(Image.open())": lambda: np.asarray(PIL.Image.open(path)),
    }
    times = ", ".join(f"{name} {milliseconds(way, 9):.2f} ms" for name, way in ways.items())
    click.echo("{}x{} JPEG: {}".format(*PIL.Image.open(path).size, times))


def pycocotools_ar(file: ProposalFile, dataset: CocoDataset) -> list[float]:
    rows = []
    for index, found in zip(dataset.match(file.names), file.scan(top=1000), strict=True):
        ones = np.ones(len(found))
        rows.append(np.column_stack([ones * dataset.ids[index], found.xywh, found.scores, ones]))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(dataset.source)
        truth.dataset.setdefault("info", {})
        scorer = COCOeval(truth, truth.loadRes(np.concatenate(rows)), "bbox")
        scorer.params.useCats, scorer.params.maxDets = 0, list(AR_COUNTS)
        scorer.evaluate()
        scorer.accumulate()
    return scorer.eval["recall"][:, 0, 0].mean(axis=0).tolist()


def time_scoring(paths: dict[str, Path], coco: Path, preset: str, output: Path) -> None:
    def generate() -> None:
        write_proposals(output, {name: propose(path, preset) for name, path in paths.items()})

    def score(regions: bool) -> dict[str, float]:
        with open_proposals(output) as file:
            return score_files([file], CocoDataset(coco), regions=regions).summary()["ar"]

    propose(next(iter(paths.values())), preset)  # loads the kernels
    generating = milliseconds(generate, 1) / len(paths)
    boxes, regions = (milliseconds(partial(score, one)) / len(paths) for one in (False, True))
    theirs: list[float] = []
    with open_proposals(output) as file:
        peer = milliseconds(lambda: theirs.extend(pycocotools_ar(file, CocoDataset(coco))), 1)
    click.echo(
        f"{preset}, ms an image: generating {generating:.1f}, scoring boxes {boxes:.2f}, "
        f"scoring regions {regions:.1f}, pycocotools on boxes {peer / len(paths):.0f}"
    )
    for (count, ours), other in zip(score(False).items(), theirs, strict=True):
        click.echo(f"  AR@{count}: {ours:.4f}, pycocotools {other:.4f}")


@click.command(help=__doc__)
@click.argument("images", type=options.FOLDER)
@click.argument("coco", type=options.FILE)
def main(images: Path, coco: Path) -> None:
    paths = {name: images / name for name in CocoDataset(coco).names}
    with tempfile.TemporaryDirectory() as folder:
        small, large = next(iter(paths.values())), Path(folder, "large.jpg")
        PIL.Image.open(small).resize((4032, 3024)).save(large, quality=90)
        time_reading(small)
        time_reading(large)
        for preset in ("single", "fast"):
            time_scoring(paths, coco, preset, Path(folder, f"{preset}.h5"))


if __name__ == "__main__":
    main()
