"""Regenerate Tables 2, 3, 4 and 6 of the Selective Search paper from a PASCAL VOC 2007 folder."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.examples import Example, all_examples
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.api import propose, warm_up
from selsearch_cli.cli import options
from selsearch_cli.config import Config, load_config
from selsearch_cli.errors import SelsearchError
from selsearch_cli.evaluation import metrics
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.evaluation.regions import count_distinct, object_masks, region_overlaps
from selsearch_cli.parallel.pool import map_each
from selsearch_cli.ranking.candidates import gather
from selsearch_cli.search.trees import stored_trees

BOX_TOLERANCE, REGION_TOLERANCE = 0.015, 0.03
RESAMPLES = 200


class Row(NamedTuple):
    """A line of a table, with the MABO and the number of boxes or regions that the paper gives."""

    name: str
    config: Config
    mabo: float
    count: int


class Measured(NamedTuple):
    """One image: its objects' (n,) `classes`, (rows, n) `best` overlaps and (rows,) `counts`."""

    classes: Array
    best: Array
    counts: Array


def varied(space: str = "RGB", similarity: str = "CTSF", k: Sequence[int] = (50,)) -> Config:
    group = {"colour_spaces": space, "similarities": similarity, "k": list(k)}
    return load_config({"strategies": [group], "rank": "paper"})


SIMILARITIES = {
    "C": (0.635, 356), "T": (0.581, 303), "S": (0.640, 466), "F": (0.634, 449),
    "CT": (0.635, 346), "CS": (0.660, 383), "CF": (0.660, 389), "TS": (0.650, 406),
    "TF": (0.638, 400), "SF": (0.638, 449), "CTS": (0.662, 377), "CTF": (0.659, 381),
    "CSF": (0.674, 401), "TSF": (0.655, 427), "CTSF": (0.676, 395),
}  # fmt: skip
COLOUR_SPACES = {
    "HSV": (0.693, 463), "I": (0.670, 399), "RGB": (0.676, 395), "rgI": (0.693, 362),
    "Lab": (0.690, 328), "H": (0.644, 322), "rgb": (0.647, 207), "C": (0.615, 125),
}  # fmt: skip
THRESHOLDS = {
    50: (0.676, 395), 100: (0.671, 239), 150: (0.668, 168),
    250: (0.647, 102), 500: (0.585, 46), 1000: (0.477, 19),
}  # fmt: skip
PRESETS = {"single": (0.693, 362), "fast": (0.799, 2147), "quality": (0.878, 10108)}
PRESET_REGIONS = {"single": (0.548, 678), "fast": (0.666, 3574), "quality": (0.730, 22491)}

BOX_TABLES = {
    "Table 2: flat against hierarchical (RGB)": [
        Row("flat, k = 50, 150 … 950", varied("RGB", "flat", range(50, 951, 100)), 0.659, 387),
        Row("hierarchical, k = 50", varied(), 0.676, 395),
        Row("flat, k = 50, 100 … 1000", varied("RGB", "flat", range(50, 1001, 50)), 0.673, 597),
        Row("hierarchical, k = 50, 100", varied(k=(50, 100)), 0.719, 625),
    ],
    "Table 3: similarities (RGB, k = 50)": [
        Row("+".join(one), varied(similarity=one), *paper) for one, paper in SIMILARITIES.items()
    ],
    "Table 3: colour spaces (C+T+S+F, k = 50)": [
        Row(one, varied(one), *paper) for one, paper in COLOUR_SPACES.items()
    ],
    "Table 3: thresholds (RGB, C+T+S+F)": [
        Row(f"k = {k}", varied(k=[k]), *paper) for k, paper in THRESHOLDS.items()
    ],
    "Table 4: the presets": [Row(one, load_config(one), *paper) for one, paper in PRESETS.items()],
}
BOX_ROWS = [row for rows in BOX_TABLES.values() for row in rows]
REGION_ROWS = [Row(one, load_config(one), *paper) for one, paper in PRESET_REGIONS.items()]
REGION_TABLES = {
    "Table 6: regions": REGION_ROWS,
    "Table 6 again, with void pixels counted as background": REGION_ROWS,
}


class Search:
    """One search that holds the hierarchies of all rows, so that they share their work."""

    def __init__(self, rows: list[Row]) -> None:
        groups = tuple(group for row in rows for group in row.config.strategies)
        self.config = Config(groups, rank="paper", top=1)
        position = self.config.hierarchies.index
        self.chosen = [list(map(position, row.config.hierarchies)) for row in rows]


def measure_boxes(dataset: VocAnnotations, search: Search, example: Example) -> Measured:
    image, found = example.objects, propose(example.pixels(), search.config)
    size = found.width, found.height
    trees = stored_trees(found.regions.labels, found.regions.hierarchies, size)
    pools = [
        gather([trees[i] for i in chosen], *size, row.config).boxes
        for row, chosen in zip(BOX_ROWS, search.chosen, strict=True)
    ]
    best = [match_boxes(image.boxes[~image.ignored], boxes).best for boxes in pools]
    classes = np.array(image.classes, str)[~image.ignored]
    return Measured(classes, np.array(best), np.array([len(boxes) for boxes in pools]))


def measure_regions(dataset: VocAnnotations, search: Search, example: Example) -> Measured:
    image, found = example.objects, propose(example.pixels(), search.config)
    best, counts = [], []
    for keep_void in (True, False):
        if (given := dataset.masks(image)) is None:
            raise SelsearchError(f"{dataset} has no mask for {image.name}.")
        masks = object_masks(given if keep_void else given._replace(void=None), ~image.ignored)
        for chosen in search.chosen:
            scored = region_overlaps(found, masks, chosen)
            best.append(scored.best)
            counts.append(count_distinct(scored.keys))
    return Measured(np.array(image.classes, str)[masks.indices], np.array(best), np.array(counts))


def measure(
    function: Callable[[VocAnnotations, Search, Example], Measured],
    dataset: VocAnnotations,
    rows: list[Row],
    jobs: int | None,
) -> list[Measured]:
    search = Search(rows)
    work, prepare = partial(function, dataset, search), partial(warm_up, search.config)
    return list(
        map_each(work, all_examples(None, dataset), jobs=jobs, label="Searching", prepare=prepare)
    )


def mabo_by_row(images: Sequence[Measured]) -> Array:
    classes = np.unique(np.concatenate([one.classes for one in images]), return_inverse=True)[1]
    return np.array([metrics.mabo(row, classes) for row in np.hstack([one.best for one in images])])


def markdown(
    tables: dict[str, list[Row]], images: list[Measured], split: str, unit: str, tolerance: float
) -> list[str]:
    """The tables, with the standard error of each MABO from resampling the images."""
    draws = np.random.default_rng(0).integers(len(images), size=(RESAMPLES, len(images)))
    errors = np.std([mabo_by_row([images[i] for i in draw]) for draw in draws], axis=0)
    counts = np.mean([one.counts for one in images], axis=0)
    results = zip(mabo_by_row(images), errors, counts, strict=True)
    n_objects = sum(len(one.classes) for one in images)
    lines = [
        f"## {unit}",
        "",
        f"Split `{split}`: {len(images):,} images, {n_objects:,} objects. "
        f"Bold marks a MABO more than {tolerance} below the paper's.",
    ]
    for title, rows in tables.items():
        lines += ["", f"### {title}", "", f"| | MABO | Paper | Difference | {unit} | Paper |"]
        lines.append("|---|--:|--:|--:|--:|--:|")
        for row, (mabo, error, count) in zip(rows, results, strict=False):
            bold = "**" * bool(mabo < row.mabo - tolerance)
            lines.append(
                f"| {row.name} | {mabo:.3f} ± {error:.3f} | {row.mabo:.3f} "
                f"| {bold}{mabo - row.mabo:+z.3f}{bold} | {count:,.0f} | {row.count:,} |"
            )
    return [*lines, ""]


@click.command(help=__doc__)
@click.argument("voc", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", default="val", show_default=True, help="The images for boxes.")
@click.option("--region-split", default="val", show_default=True, help="The images for regions.")
@click.option("--page", type=options.FILE, help="Also replace the marked tables in this page.")
@options.jobs
def main(voc: Path, split: str, region_split: str, page: Path | None, jobs: int | None) -> None:
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    marked = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)
    if page and not marked.search(page.read_text("utf-8")):
        raise click.UsageError(f"{page} has no '<!-- tables -->' and '<!-- end of tables -->'.")
    region_split = f"Segmentation/{region_split}"
    try:
        for_boxes, for_regions = VocAnnotations(voc, split), VocAnnotations(voc, region_split)
        boxes = measure(measure_boxes, for_boxes, BOX_ROWS, jobs)
        regions = measure(measure_regions, for_regions, REGION_ROWS, jobs)
    except SelsearchError as error:
        raise click.ClickException(str(error)) from error
    tables = "\n".join(
        markdown(BOX_TABLES, boxes, split, "Boxes", BOX_TOLERANCE)
        + markdown(REGION_TABLES, regions, region_split, "Regions", REGION_TOLERANCE)
    )
    click.echo(tables)
    if page:
        page.write_text(marked.sub(lambda _: tables, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
