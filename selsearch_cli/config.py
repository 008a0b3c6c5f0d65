"""What to search for: strategies, size filters and the order of the boxes."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from selsearch_cli._support import checked_yaml
from selsearch_cli._support.checked_yaml import choice, flag, number, optional, several
from selsearch_cli.errors import UsageError

PRESETS = Path(str(files("selsearch_cli.presets")))
_PRESET_NAMES = checked_yaml.preset_names(PRESETS)
DEFAULT_PRESET = "balanced"
COLOUR_SPACES = ("RGB", "I", "Lab", "rgI", "HSV", "rgb", "C", "H")
MEASURES = "CTSF"  # colour, texture, size, fill
FLAT = "flat"  # in place of a similarity: the starting regions, not grouped
RANKS = ("paper", "consensus", "learned")
MAX_STRATEGIES = 5000
MAX_K = 50_000  # also of min_region: the segmentation counts a region's pixels in 16 bits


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
    """Everything that decides a result. Make one with `load_config`, which checks it."""

    strategies: tuple[Group, ...]
    max_megapixels: float | None = 0.41
    min_side: int = 20
    max_side: int | None = None
    max_aspect: float | None = None
    rank: str = "paper"
    model: str | None = None
    top: int | None = None
    seed: int = 0
    regions: bool = True

    @cached_property
    def hierarchies(self) -> tuple[Strategy, ...]:
        """The distinct strategies, sorted so that those that share work are neighbours."""
        return tuple(sorted({strategy for group in self.strategies for strategy in group}))

    @property
    def model_path(self) -> Path | None:
        """The file of the ranking model, if the order uses one."""
        if self.rank != "learned":
            return None
        return Path(self.model) if self.model else PRESETS / "ranker.h5"

    def to_yaml(self) -> str:
        """Every setting, defaults included. `parse_config` reads it back."""
        return yaml.safe_dump(asdict(self), sort_keys=False, default_flow_style=None)


ConfigSource = str | Path | Mapping[str, Any] | Config


_parsed: dict[str, Config] = {}


def load_config(source: ConfigSource = DEFAULT_PRESET, **changes: Any) -> Config:
    """A preset's name, a YAML file, a dict or a Config, with `changes` that are not None."""
    if isinstance(source, Config):
        config = source
    elif isinstance(source, Mapping):
        config = _from_values(source, "config")
    else:
        config = _from_file(source)
    given = {key: value for key, value in changes.items() if value is not None}
    if given:
        config = replace(config, **checked_yaml.checked(given, _CHECKS, "options"))
    if config.model and config.rank != "learned":
        if "model" in given or "rank" not in given:
            raise UsageError(f"A model is given, but the order is '{config.rank}'. Use 'learned'.")
        config = replace(config, model=None)
    return config


def parse_config(text: str, source: str) -> Config:
    """The config in YAML text; errors name `source`."""
    if text not in _parsed:  # shards, and each opening of one file, repeat the same text
        _parsed[text] = _from_values(checked_yaml.parse_yaml(text, source), source)
    return _parsed[text]


def _from_file(name: str | Path) -> Config:
    if name in _PRESET_NAMES:
        return _preset(name)
    path = checked_yaml.find_config(name, PRESETS)
    config = _from_values(checked_yaml.read_yaml(path), str(path))
    if config.model:  # a relative path starts at the config file
        config = replace(config, model=str(path.parent / Path(config.model).expanduser()))
    return config


@cache
def _preset(name: str) -> Config:
    """Parsed once: `propose` is called for every sample of a data loader."""
    return _from_file(PRESETS / f"{name}.yaml")


def _from_values(values: Any, source: str) -> Config:
    checks = {"strategies": lambda groups: _groups(groups, source), **_CHECKS}
    cleaned = checked_yaml.checked(values, checks, source)
    if "strategies" not in cleaned:
        raise UsageError(f"{source}: 'strategies' is missing. Start from `selsearch config fast`.")
    config = Config(**cleaned)
    if config.max_side is not None and config.max_side < config.min_side:
        raise UsageError(f"{source}: 'max_side' is below 'min_side', which leaves no box.")
    return config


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


def _path(value: Any) -> str:
    if not isinstance(value, str | Path):
        raise ValueError("the path of a file")
    return str(value)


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
    "max_megapixels": optional(number(0.001, 1000)),
    "min_side": number(0, 1_000_000, whole=True),
    "max_side": optional(number(1, 1_000_000, whole=True)),
    "max_aspect": optional(number(1, 1_000_000)),
    "rank": choice(RANKS),
    "model": optional(_path),
    "top": optional(number(1, 2**31 - 1, whole=True)),
    "seed": number(0, 2**32 - 1, whole=True),
    "regions": flag,
}
