"""`propose`: the search for one image. The command line calls it too."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from selsearch_cli import images
from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import compile_lock
from selsearch_cli.config import DEFAULT_PRESET, Config, ConfigSource, given, load_config
from selsearch_cli.errors import UsageError
from selsearch_cli.images.reduction import covers, least_size
from selsearch_cli.masks.patches import held_as
from selsearch_cli.proposals import Proposals
from selsearch_cli.ranking.order import search
from selsearch_cli.search.tiles import least_scale


def propose(
    image: images.Encoded | Array | images.Image,
    config: ConfigSource = DEFAULT_PRESET,
    *,
    object_size: tuple[int, int] | str | None = None,
    top: int | None = None,
    seed: int | None = None,
    rank: str | None = None,
    model: str | Path | None = None,
    regions: bool | str | None = None,
    bands: images.Bands | None = None,
    threads: int = 1,
) -> Proposals:
    """Find ranked object boxes and their regions.

    Parameters
    ----------
    image : path, bytes, file object or array
        An image file, its bytes or an open binary file, which need not be able to seek. Or pixels:
        a grey (height, width) or RGB (height, width, 3) array, or the result of `read_image`.
        A large JPEG or pyramid TIFF is decoded only as finely as the search needs, so its file is
        quicker than its pixels, and gives slightly different boxes.
    config : str, path, dict or Config
        A preset's name, a YAML file, or the keys of one.
    object_size : (int, int) or "MIN:MAX", optional
        The range of the objects' longer side, in pixels. The scales follow from it, and a large
        image is searched in tiles.
    top, seed, rank, model, regions : optional
        Replace the config's values, as the options of ``selsearch run`` do. `regions` is "all"
        (or True), "kept" for only the boxes' own masks, or False.
    bands : sequence of int, optional
        The bands of the file or array to search as red, green and blue, or one to search as grey,
        counted from 1. It replaces the config's value too.
    threads : int
        Cores for this one image. They do not change the result.

    Returns
    -------
    Proposals
        (n, 4) boxes, best first, with their scores and masks.

    Examples
    --------
    >>> found = propose("photo.jpg", top=10)
    >>> found.boxes.shape, found.mask(0).shape
    ((10, 4), (100, 150))
    """
    changes = given(top=top, seed=seed, rank=rank, model=model, regions=regions)
    config = load_config(config, **changes, **given(object_size=object_size, bands=bands))
    if not isinstance(threads, int | np.integer) or threads < 1:
        raise UsageError(f"threads is {threads!r}; use a whole number from 1 up.")
    decoded = images.as_image(image, **decoding_for(config))
    _check_enough_pixels(decoded, config)
    width, height = decoded.size
    ranked, found_regions = search(decoded.pixels, decoded.size, config, threads)
    regions_held = held_as(config.regions, found_regions, width, height)
    return Proposals(
        ranked.boxes, ranked.scores, width, height, config, regions_held,
        confidence=ranked.confidence, frames=decoded.frames,
    )  # fmt: skip


def decoding_for(config: Config) -> dict[str, Any]:
    """The arguments with which `read_image` gives what a search with `config` needs."""
    return {"bands": config.bands, "least_scale": partial(least_scale, config)}


def _check_enough_pixels(image: images.Image, config: Config) -> None:
    size = image.pixels.shape[1], image.pixels.shape[0]
    if size != image.size:
        needed = least_size(image.size, partial(least_scale, config))
        if not covers(size, needed):
            raise UsageError(
                f"The image was read at {size[0]}×{size[1]}, but this search needs "
                f"{needed[0]}×{needed[1]}. Pass its file, or read it without least_scale."
            )


def warm_up(config: Config) -> Proposals:
    """Compile or load the kernels for `config`. Of jobs that start together, one compiles."""
    with compile_lock():
        noise = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
        return propose(images.as_image(noise), config)
