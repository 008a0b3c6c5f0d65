"""`propose`: the search for one image. The command line calls it too."""

import os
from pathlib import Path

import numpy as np

from selsearch_cli import images
from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import compile_lock
from selsearch_cli.config import DEFAULT_PRESET, Config, ConfigSource, load_config
from selsearch_cli.errors import UsageError
from selsearch_cli.proposals import Proposals
from selsearch_cli.ranking.order import search


def propose(
    image: str | os.PathLike[str] | Array,
    config: ConfigSource = DEFAULT_PRESET,
    *,
    top: int | None = None,
    seed: int | None = None,
    rank: str | None = None,
    model: str | Path | None = None,
    regions: bool | None = None,
    threads: int = 1,
) -> Proposals:
    """Find ranked object boxes and their regions.

    `image` is a path, or an RGB or grey array. `config` is a preset's name, a YAML file, a dict
    or a Config; `top`, `seed`, `rank`, `model` and `regions` replace its values. `threads`
    spreads the work over cores, and does not change the result.
    """
    config = load_config(config, top=top, seed=seed, rank=rank, model=model, regions=regions)
    if not isinstance(threads, int | np.integer) or threads < 1:
        raise UsageError(f"threads is {threads!r}; use a whole number from 1 up.")
    if isinstance(image, str | os.PathLike):
        rgb = images.read_image(Path(image)).pixels
    else:
        rgb = images.as_rgb(image)
    ranked, found_regions = search(rgb, config, threads)
    height, width = rgb.shape[:2]
    kept_regions = found_regions if config.regions else None
    return Proposals(ranked.boxes, ranked.scores, width, height, config, kept_regions)


def warm_up(config: Config) -> None:
    """Compile or load the kernels for `config`. Of jobs that start together, one compiles."""
    with compile_lock():
        propose(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8), config)
