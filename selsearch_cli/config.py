"""What to search for: strategies, size filters and the order of the boxes."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from selsearch_cli._support import checked_yaml
from selsearch_cli._support.checked_yaml import choice, flag, number, optional, several
from selsearch_cli._support.image_formats import MAX_PIXELS, band_numbers
from selsearch_cli.errors import UsageError

PRESETS = Path(str(files("selsearch_cli.presets")))
_PRESET_NAMES = checked_yaml.preset_names(PRESETS)
DEFAULT_PRESET = "balanced"
COLOUR_SPACES = ("RGB", "I", "Lab", "rgI", "HSV", "rgb", "C", "H")
MEASURES = "CTSF"  # colour, texture, size, fill
FLAT = "flat"  # in place of a similarity: the starting regions, not grouped
MODELS = {"learned": "ranker.h5", "semantic": "semantic.h5"}  # the shipped ones, by their order
RANKS = ("paper", "consensus", *MODELS)
KEPT = "kept"  # of the regions, only the boxes' own masks
MAX_STRATEGIES = 5000
MAX_K = 50_000  # also of min_region


class Strategy(NamedTuple):
    """One hierarchy. The fields go from the most widely shared work to the least."""

    scale: float
    colour_space: str
    sigma: float
    neighbours: int
    k: float
    min_region: int
    similarity: str


@dataclass(frozen=True)
class Group:
    """Strategies as a product: every combination of these values."""

    colour_spaces: tuple[str, ...]
    similarities: tuple[str, ...]
    k: tuple[float, ...]
    scale: tuple[float, ...] = (1,)
    sigma: tuple[float, ...] = (0.8,)
    neighbours: tuple[int, ...] = (8,)
    min_region: tuple[int | None, ...] = (None,)  # None: k pixels

    def __len__(self) -> int:
        return math.prod(map(len, vars(self).values()))

    def __iter__(self) -> Iterator[Strategy]:
        for pixels in itertools.product(self.scale, self.colour_spaces, self.sigma):
            for neighbours, k, smallest, similarity in itertools.product(
                self.neighbours, self.k, self.min_region, self.similarities
            ):
                yield Strategy(*pixels, neighbours, k, smallest or math.ceil(k), similarity)


@dataclass(frozen=True)
class Config:
    """Everything that decides a result. Make one with `load_config`, which checks it.

    Its attributes are the keys of a config file, and `file`, where it was read from.

    Examples
    --------
    >>> config = load_config("fast")
    >>> config.rank, len(config.hierarchies)
    ('paper', 8)
    """

    strategies: tuple[Group, ...]
    tile_strategies: tuple[Group, ...] | None = None  # None: tiles use `strategies` too
    object_size: tuple[int, int] | None = None
    max_megapixels: float | None = 0.41
    min_side: int = 20
    max_side: int | None = None
    max_aspect: float | None = None
    rank: str = "paper"
    model: str | None = None
    top: int | None = None
    top_grows: bool = False
    seed: int = 0
    regions: bool | str = True  # all, none or KEPT
    bands: tuple[int, ...] | None = None
    file: Path | None = field(default=None, compare=False, repr=False)

    @cached_property
    def hierarchies(self) -> tuple[Strategy, ...]:
        """The distinct strategies, sorted so that those that share work are neighbours.

        With an object size, they are those of each tile.
        """
        return _distinct((self.object_size and self.tile_strategies) or self.strategies)

    @property
    def is_tiled(self) -> bool:
        """Whether images are searched in tiles: for an object size, or at full resolution."""
        return bool(self.object_size or (self.tile_strategies and self.max_megapixels is None))

    @property
    def tile_hierarchies(self) -> tuple[Strategy, ...]:
        """The distinct strategies of each tile, if there are tiles."""
        return _distinct(self.tile_strategies or self.strategies) if self.is_tiled else ()

    @property
    def model_path(self) -> Path | None:
        """The file of the ranking model, if the order uses one."""
        if self.rank not in MODELS:
            return None
        return Path(self.model) if self.model else PRESETS / MODELS[self.rank]

    @property
    def time_limit(self) -> float:
        """Seconds per image. One for each hierarchy and megapixel is twenty times the need."""
        if self.is_tiled:  # The levels and their margins make up to twice the image's area.
            return 300 + len(self.hierarchies) + len(self.tile_hierarchies) * 2 * MAX_PIXELS / 1e6
        return 300 + len(self.hierarchies) * (self.max_megapixels or MAX_PIXELS / 1e6)

    def as_dict(self) -> dict[str, Any]:
        """Every key of a config file, defaults included."""
        return {key: value for key, value in asdict(self).items() if key != "file"}

    def to_yaml(self) -> str:
        """The text of a config file that gives this config."""
        return yaml.safe_dump(self.as_dict(), sort_keys=False, default_flow_style=None)


type ConfigSource = str | Path | Mapping[str, Any] | Config

_EMPTY = Config(strategies=())
_parsed: dict[str, Config] = {}


def load_config(source: ConfigSource = DEFAULT_PRESET, **changes: Any) -> Config:
    """Read and check the settings of a search.

    Parameters
    ----------
    source : str, path, dict or Config
        A preset's name, a YAML file, or the keys of one.
    **changes
        Keys that replace the source's, by the same rules as in a file. None is YAML's null.

    Returns
    -------
    Config

    Examples
    --------
    >>> config = load_config("balanced", top=None, min_side=32)
    >>> config.top, config.min_side
    (None, 32)
    """
    if isinstance(source, Config):
        config = source
    elif isinstance(source, Mapping):
        config = _changed(_EMPTY, source, "config")
    else:
        config = _preset(source) if source in _PRESET_NAMES else _from_file(source)
    return _changed(config, changes, "options") if changes else config


def given(**options: Any) -> dict[str, Any]:
    """The options that are not None, which is how a command or a call leaves one out."""
    return {key: value for key, value in options.items() if value is not None}


def parse_config(text: str, source: str) -> Config:
    """The config in YAML text; errors name `source`."""
    if text not in _parsed:  # shards, and each opening of one file, repeat the same text
        _parsed[text] = _changed(_EMPTY, checked_yaml.parse_yaml(text, source), source)
    return _parsed[text]


def preset_summaries() -> dict[str, str]:
    """Each preset's name, with the first line of its file."""
    texts = {name: (PRESETS / f"{name}.yaml").read_text("utf-8") for name in _PRESET_NAMES}
    return {name: text.splitlines()[0].lstrip("# ") for name, text in texts.items()}


def _from_file(name: str | Path) -> Config:
    path = checked_yaml.find_config(name, PRESETS)
    config = _changed(_EMPTY, checked_yaml.read_yaml(path), str(path))
    # A relative path starts at the config file.
    model = config.model and str(path.parent / Path(config.model).expanduser())
    return replace(config, model=model, file=path)


_preset = cache(_from_file)  # `propose` is called for every sample of a data loader


def _changed(config: Config, values: Any, source: str) -> Config:
    """The one gate for keys, whether they come from a file, the command line or Python."""
    groups: checked_yaml.Check = partial(_groups, source=source)
    checks = {"strategies": groups, "tile_strategies": optional(groups), **_CHECKS}
    changes = checked_yaml.checked(values, checks, source)
    if changes.get("model"):
        changes.setdefault("rank", config.rank if config.rank in MODELS else "learned")
        if changes["rank"] not in MODELS:
            raise UsageError(
                f"{source}: a model is given, but the order is '{changes['rank']}'. "
                "Use 'learned' or 'semantic'."
            )
    elif changes.get("rank", config.rank) != config.rank:
        changes["model"] = None
    if "top" in changes:
        changes.setdefault("top_grows", False)
    if changes.get("object_size"):  # Thin objects of the smallest size must pass the filter.
        changes.setdefault(
            "min_side", min(config.min_side, math.ceil(changes["object_size"][0] / 4))
        )
    config = replace(config, **changes)
    if not config.strategies:
        raise UsageError(f"{source}: 'strategies' is missing. Start from `selsearch config fast`.")
    if config.max_side is not None and config.max_side < config.min_side:
        raise UsageError(f"{source}: 'max_side' is below 'min_side', which leaves no box.")
    shortest, longest = config.object_size or (0, math.inf)
    if config.min_side > longest or (config.max_side or math.inf) < shortest:
        raise UsageError(f"{source}: 'min_side' or 'max_side' leaves no box of this 'object_size'.")
    return config


def _distinct(groups: tuple[Group, ...]) -> tuple[Strategy, ...]:
    return tuple(sorted({strategy for group in groups for strategy in group}))


def _groups(values: Any, source: str) -> tuple[Group, ...]:
    values = [values] if isinstance(values, Mapping) else values
    if not isinstance(values, list | tuple) or not values:
        raise ValueError("a list of groups, each with colour_spaces, similarities and k")
    groups: list[Group] = []
    n_strategies = 0
    for value in values:
        where = f"{source}, strategy group {len(groups) + 1}"
        cleaned = checked_yaml.checked(value, _GROUP_CHECKS, where)
        for key in ("colour_spaces", "similarities", "k"):
            if key not in cleaned:
                raise UsageError(f"{where}: '{key}' is missing. See `selsearch config fast`.")
        groups.append(Group(**cleaned))
        n_strategies += len(groups[-1])
        if n_strategies > MAX_STRATEGIES:
            raise UsageError(f"{source}: over {MAX_STRATEGIES} strategies. List fewer values.")
    return tuple(groups)


def _similarity(value: Any) -> str:
    letters = value.upper().replace("+", "").replace(" ", "") if isinstance(value, str) else ""
    if letters == FLAT.upper():
        return FLAT
    in_order = "".join(letter for letter in MEASURES if letter in letters)
    if not letters or len(in_order) != len(letters):
        raise ValueError(
            f"any of the letters C (colour), T (texture), S (size) and F (fill), or '{FLAT}'"
        )
    return in_order


def _regions(value: Any) -> bool | str:
    meanings: dict[str, bool | str] = {"all": True, KEPT: KEPT, "none": False}
    return value if isinstance(value, bool) else meanings[choice(meanings)(value)]


def _object_size(value: Any) -> tuple[int, int]:
    try:
        shortest, longest = map(_SIDE, value.split(":") if isinstance(value, str) else value)
    except TypeError, ValueError:
        shortest, longest = 1, 0
    if shortest > longest:
        raise ValueError("MIN:MAX in whole pixels, with MIN from 1 to MAX, as in 16:100")
    return int(shortest), int(longest)


def _path(value: Any) -> str:
    if not isinstance(value, str | Path):
        raise ValueError("the path of a file")
    return str(value)


_SIDE = number(1, 1_000_000, whole=True)
_GROUP_CHECKS = {
    "colour_spaces": several(choice(COLOUR_SPACES)),
    "similarities": several(_similarity),
    "k": several(number(1, MAX_K)),
    "scale": several(number(0.01, 1)),
    "sigma": several(number(0, 10)),
    "neighbours": several(choice((4, 8))),
    "min_region": several(optional(number(1, MAX_K, whole=True))),
}
_CHECKS = {
    "object_size": optional(_object_size),
    "max_megapixels": optional(number(0.001, 1000)),
    "min_side": number(0, 1_000_000, whole=True),
    "max_side": optional(_SIDE),
    "max_aspect": optional(number(1, 1_000_000)),
    "rank": choice(RANKS),
    "model": optional(_path),
    "top": optional(number(1, 2**31 - 1, whole=True)),
    "top_grows": flag,
    "seed": number(0, 2**32 - 1, whole=True),
    "regions": _regions,
    "bands": optional(band_numbers),
}
