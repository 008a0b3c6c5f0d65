"""`tune`: from a grid of candidates and annotated images to a config."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from selsearch_cli._support.checked_yaml import MAX_BYTES
from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.examples import Example, draw_examples
from selsearch_cli.config import (
    DEFAULT_PRESET,
    PRESETS,
    Config,
    ConfigSource,
    Group,
    Strategy,
    given,
    load_config,
)
from selsearch_cli.errors import SelsearchError
from selsearch_cli.evaluation.trial import comparison, try_config
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.search.graph_search import segmentation_of
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.tuning.measurements import Measurements, measure_strategies
from selsearch_cli.tuning.selection import Budget, select

DEFAULT_GRID = PRESETS / "tuning" / "grid.yaml"
DEFAULT_BOXES = 2500
_CHECKED_IMAGES = 100
_MOST_ROUNDS = 8
_HEADING = "# Made by `selsearch tune` (checksum {:08x})\n"


def tune(
    images: Listing,
    annotations: Annotations,
    output: str | Path,
    *,
    grid: ConfigSource = DEFAULT_GRID,
    object_size: tuple[int, int] | str | None = None,
    objective: str = "mabo",
    max_boxes: int | None = None,
    max_ms: float | None = None,
    max_images: int = 500,
    seed: int = 0,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Find the best strategies within a budget, as ``selsearch tune`` does.

    Parameters
    ----------
    images : Listing
        From `list_images`. At least five must have objects.
    annotations : Annotations
        From `open_annotations`.
    output : path
        The config file to write.
    grid : str, path, dict or Config
        Its strategies are those to choose from, and its other keys go into the result.
    object_size, objective, max_boxes, max_ms, max_images, seed, jobs, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        Its ``text`` shows the result beside the default preset, on held-out images.

    Examples
    --------
    >>> from selsearch_cli import list_images, open_annotations
    >>> cards = open_annotations(coco="cards.json")
    >>> tune(list_images(["cards"]), cards, "mine.yaml", grid="turbo").text[:5]
    'Chose'
    """
    output, grid = Path(output), load_config(grid, **given(object_size=object_size))
    if grid.object_size:  # The chosen strategies will be those of the tiles.
        grid = replace(
            grid, strategies=grid.tile_strategies or grid.strategies, tile_strategies=None
        )
    check_output(
        output, Kind("a config", _is_unedited), [images, annotations, grid.file], overwrite
    )
    tuning, held_out, left_out = draw_examples(images, annotations, max_images, seed)
    mapper = ImageMapper(jobs, grid.time_limit)
    measured = measure_strategies(grid, tuning, mapper)
    usual_boxes = math.inf if max_ms else round(DEFAULT_BOXES * measured.n_photos)
    budget = Budget(max_boxes or usual_boxes, max_ms or math.inf)
    config = _chosen(grid, measured, objective, budget, tuning[:_CHECKED_IMAGES], mapper)
    n_images = len(tuning) - len(mapper.failures)
    text = f"# The best {objective.upper()} on {n_images} images.\n{config.to_yaml()}".encode()
    with atomic_write(output) as draft:
        draft.write_bytes(_HEADING.format(zlib.crc32(text)).encode() + text)
    # The default gets the same budget of boxes, or its extra ones would hide any gain.
    default = load_config(object_size=grid.object_size, bands=grid.bands)
    if budget.boxes < (default.top or math.inf) * measured.n_photos:
        default = load_config(default, top=budget.boxes)
    table = comparison({DEFAULT_PRESET: default, "tuned": config}, held_out, mapper)
    summary = f"Chose {len(config.hierarchies)} of {len(grid.hierarchies):,} strategies."
    return mapper.outcome(len(tuning) + len(held_out), text=f"{summary} {left_out}\n{table}")


def _is_unedited(path: Path) -> bool:
    """People edit configs, and their edits are not ours to replace."""
    with path.open("rb") as file:
        heading = file.readline(len(_HEADING) + 8)
        return heading == _HEADING.format(zlib.crc32(file.read(MAX_BYTES))).encode()


def _chosen(
    grid: Config,
    measured: Measurements,
    objective: str,
    budget: Budget,
    examples: Sequence[Example],
    mapper: ImageMapper,
) -> Config:
    """The measured costs leave out ranking, so each choice is timed, and shrunk if too dear."""
    planned, taken = budget, math.inf
    for _ in range(_MOST_ROUNDS):
        if not (chosen := select(measured, objective, planned)):
            break
        config = replace(grid, strategies=as_groups(measured.strategies[i] for i in chosen))
        if budget.milliseconds == math.inf:
            return config
        if (taken := try_config(config, examples, mapper).milliseconds) <= budget.milliseconds:
            return config
        modelled = measured.milliseconds[measured.needs[chosen].any(axis=0)].sum()
        planned = planned._replace(milliseconds=0.95 * modelled * budget.milliseconds / taken)
    if taken < math.inf:
        raise SelsearchError(
            f"No choice fits {budget.milliseconds:g} ms per image: the last one tried took "
            f"{taken:.1f} ms. Raise --max-ms."
        )
    raise SelsearchError(
        "No candidate finds anything within the budget. "
        "Raise --max-boxes or --max-ms, or lower the grid's min_side."
    )


def as_groups(strategies: Iterable[Strategy]) -> tuple[Group, ...]:
    """A group for each segmentation."""
    groups = []
    for _, grouped in groupby(sorted(strategies), segmentation_of):
        first, *others = grouped
        groups.append(
            Group(
                colour_spaces=(first.colour_space,),
                similarities=tuple(one.similarity for one in (first, *others)),
                k=(first.k,),
                scale=(first.scale,),
                sigma=(first.sigma,),
                neighbours=(first.neighbours,),
                min_region=(first.min_region,),
            )
        )
    return tuple(groups)
