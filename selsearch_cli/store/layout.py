"""What a proposals file holds: a header, and a record for each image."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.checked_yaml import preset_names
from selsearch_cli._support.files import change_stamp
from selsearch_cli.config import PRESETS, Config, load_config, parse_config
from selsearch_cli.errors import UsageError
from selsearch_cli.search import ALGORITHM_VERSION
from selsearch_cli.sources.shards import Shard

if TYPE_CHECKING:
    from selsearch_cli.proposals import Proposals

KIND = "proposals"
FORMAT_VERSION = 1
# Each whole number of a Record: its dataset, and the type that it is stored in.
COLUMNS = {
    "width": ("images/width", np.int32),
    "height": ("images/height", np.int32),
    "orientation": ("images/orientation", np.uint8),
    "stamp": ("source/stamp", np.int64),
    "digest": ("source/digest", np.int64),
}


class Record(NamedTuple):
    """One image as it is stored. `stamp` and `digest` fingerprint its file's status and bytes."""

    name: str
    width: int = 0
    height: int = 0
    orientation: int = 1
    stamp: int = 0
    digest: int = 0
    error: str = ""
    boxes: Array = np.empty((0, 4), np.int32)
    scores: Array = np.empty(0, np.float32)
    regions: bytes = b""

    @classmethod
    def of(cls, name: str, found: "Proposals", **columns: Any) -> "Record":
        regions = b""
        if found.region_source is not None:
            from selsearch_cli.store.regions import encode_regions  # loads numba

            regions = encode_regions(found.regions)
        return cls(
            name, found.width, found.height, error=found.error, boxes=found.boxes,
            scores=found.scores, regions=regions, **columns,
        )  # fmt: skip


@dataclass(frozen=True)
class Header:
    """A file's attributes. `folder` is where the images were; `listing` is a digest of the names
    that a shard was cut from."""

    config: Config
    folder: str = ""
    model_digest: str = ""
    algorithm_version: int = ALGORITHM_VERSION
    shard: Shard | None = None
    listing: str = ""

    @classmethod
    def new(cls, config: Config, **others: Any) -> "Header":
        return cls(config, model_digest=model_digest(config), **others)

    @classmethod
    def from_attributes(cls, values: Mapping[str, Any], source: str) -> "Header":
        return cls(
            parse_config(values["config"], f"the config in {source}"),
            values["image_folder"],
            values["model_sha256"],
            int(values["algorithm_version"]),
            Shard(*map(int, values["shard"].split("/"))) if "shard" in values else None,
            values.get("listing_sha256", ""),
        )

    @property
    def preset(self) -> str | None:
        """The preset that has the same strategies, if any."""
        presets = {load_config(name).hierarchies: name for name in preset_names(PRESETS)}
        return presets.get(self.config.hierarchies)

    def attributes(self) -> dict[str, Any]:
        return {
            "config": self.config.to_yaml(),
            "seed": self.config.seed,
            "rank": self.config.rank,
            "model_sha256": self.model_digest,
            "algorithm_version": self.algorithm_version,
            "image_folder": self.folder,
            **({"shard": str(self.shard), "listing_sha256": self.listing} if self.shard else {}),
        }

    def differences(self, other: "Header") -> list[str]:
        """Whatever would make the two give other results, as "top: 10, not 20" (ours first)."""
        ours, theirs = self._settings(), other._settings()
        found = [
            f"{key}: {ours[key]}, not {theirs[key]}".lower()
            for key in ours
            if ours[key] != theirs[key]
        ]
        one, two = set(self.config.hierarchies), set(other.config.hierarchies)
        if one == two:
            return found
        if self.preset and other.preset:
            change = f"preset {self.preset}, not {other.preset}"
        else:
            example = ", ".join(f"{key} {value}" for key, value in min(one ^ two)._asdict().items())
            counts = f"{len(one)}, not {len(two)}" if len(one) != len(two) else "others"
            change = f"{counts} (only one side has {example})"
        return [f"config strategies: {change}", *found]

    def _settings(self) -> dict[str, Any]:
        settings = self.config.as_dict()
        del settings["strategies"]
        settings["model"] = self.model_digest[:12] or None  # its content counts, not its path
        return settings | {"algorithm version": self.algorithm_version, "shard": self.shard}


def model_digest(config: Config) -> str:
    """The SHA-256 of the ranking model as it is now, or "" if the order uses none."""
    if not (path := config.model_path):
        return ""
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Give the path of a ranking model.")
    return _sha256(path, change_stamp(path))


@lru_cache(1)
def _sha256(path: Path, _stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
