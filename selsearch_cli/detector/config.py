"""The settings of a detector. configs/detector/default.yaml explains each."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from selsearch_cli import config as search
from selsearch_cli._support import checked_yaml
from selsearch_cli._support.checked_yaml import choice, flag, number, optional, several
from selsearch_cli.errors import UsageError

PRESETS = search.PRESETS / "detector"
KINDS = ("sift", "opponent", "rgb")
MAX_DIMENSIONS = 5_000_000


@dataclass(frozen=True)
class Descriptor:
    kind: str
    sigma: float


@dataclass(frozen=True)
class DetectorConfig:
    """Everything that decides a model. Make one with `load_detector_config`, which checks it."""

    proposals: search.Config
    top: int | None
    max_megapixels: float
    step: int
    descriptors: tuple[Descriptor, ...]
    root: bool
    min_contrast: float
    words: int
    components: int | None
    branches: int
    pyramid: tuple[int, ...]
    max_points: int | None
    knots: tuple[float, ...]
    cost: float
    mirror: bool
    proposal_positives: bool
    max_negatives: int
    rounds: int
    mine_positive_images: bool
    suppression: float
    voting: float | None
    seed: int
    # Models of format 1 lack the keys from here on, and mean these values.
    surround: bool = False
    shortlist: int | None = None
    sweeps: int | None = None
    early_images: int | None = None
    file: Path | None = field(default=None, compare=False)

    @property
    def dimensions(self) -> int:
        n_cells = sum(side**2 for side in self.pyramid) + 4 * self.surround
        return len(self.descriptors) * n_cells * self.words

    def to_yaml(self) -> str:
        """Every setting, the search's too: a preset of a later release may differ."""
        values = asdict(self) | {"proposals": self.proposals.as_dict()}
        del values["file"]
        return yaml.safe_dump(values, sort_keys=False, default_flow_style=None)


def load_detector_config(source: str | Path = "default", **changes: Any) -> DetectorConfig:
    """A preset or a YAML file, with `changes`. Keys left out have the default preset's values."""
    values: dict[str, Any] = {}
    for path in (PRESETS / "default.yaml", checked_yaml.find_config(source, PRESETS)):
        values |= _checked(checked_yaml.read_yaml(path), str(path), path.parent)
    return _consistent(values | _checked(changes, "options", Path()) | {"file": path}, str(source))


def parse_detector_config(text: str, source: str) -> DetectorConfig:
    """Read `to_yaml` back; errors name `source`."""
    return _consistent(_checked(checked_yaml.parse_yaml(text, source), source, Path()), source)


def _checked(values: Any, source: str, folder: Path) -> dict[str, Any]:
    def proposals(value: Any) -> search.Config:
        if not isinstance(value, str | Mapping | search.Config):
            raise ValueError("a search preset, a YAML file, or the search's own keys")
        is_file = isinstance(value, str) and (folder / value).is_file()
        try:
            return search.load_config(folder / str(value) if is_file else value)
        except UsageError as error:
            raise UsageError(f"{source}, proposals: {error}") from None

    def descriptor(value: Any) -> Descriptor:
        checks = {"kind": choice(KINDS), "sigma": number(0.5, 10)}
        cleaned = checked_yaml.checked(value, checks, f"{source}, descriptors")
        if len(cleaned) < len(checks):
            raise ValueError("a list of entries such as {kind: sift, sigma: 1.2}")
        return Descriptor(**cleaned)

    checks = {"proposals": proposals, "descriptors": several(descriptor), **_CHECKS}
    return checked_yaml.checked(values, checks, source)


def _consistent(values: dict[str, Any], source: str) -> DetectorConfig:
    config = DetectorConfig(**values)
    if config.words % config.branches:
        problem = f"'words' ({config.words}) must be a multiple of 'branches' ({config.branches})"
    elif config.mirror and config.branches % 2:
        problem = "'mirror' pairs the branches, so 'branches' must be even, or 'mirror' false"
    elif config.dimensions > MAX_DIMENSIONS:
        problem = f"over {MAX_DIMENSIONS:,} dimensions. Use fewer words, descriptors or cells"
    else:
        return config
    raise UsageError(f"{source}: {problem}.")


def _knots(value: Any) -> tuple[float, ...]:
    knots = sorted(several(number(1e-6, 1))(value))
    if not 2 <= len(knots) <= 64:
        raise ValueError("a list of 2 to 64 shares")
    return tuple(knots)


_CHECKS = {
    "top": optional(number(1, 2**31 - 1, whole=True)),
    "max_megapixels": number(0.001, 16),
    "step": number(1, 32, whole=True),
    "root": flag,
    "min_contrast": number(0, 255),
    "words": number(2, 65_536, whole=True),
    "components": optional(number(2, 128, whole=True)),
    "branches": number(1, 1024, whole=True),
    "pyramid": several(number(1, 16, whole=True)),
    "surround": flag,
    "shortlist": optional(number(1, 2**31 - 1, whole=True)),
    "max_points": optional(number(16, 2**24, whole=True)),
    "knots": _knots,
    "cost": number(0.001, 10_000),
    "mirror": flag,
    "proposal_positives": flag,
    "max_negatives": number(1, 1_000_000, whole=True),
    "sweeps": optional(number(1, 1000, whole=True)),
    "early_images": optional(number(1, 2**31 - 1, whole=True)),
    "rounds": number(0, 20, whole=True),
    "mine_positive_images": flag,
    "suppression": number(0, 1),
    "voting": optional(number(0.001, 100)),
    "seed": number(0, 2**63 - 1, whole=True),
}
