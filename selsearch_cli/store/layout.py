"""What a proposals file holds: a header, and a record for each image."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.checked_yaml import preset_names
from selsearch_cli._support.files import change_stamp, sha256_of
from selsearch_cli.config import PRESETS, Config, load_config, parse_config
from selsearch_cli.errors import DamageError, UsageError
from selsearch_cli.proposals import Proposals, confidence_steps
from selsearch_cli.ranking.learned.semantic import backbone
from selsearch_cli.search import ALGORITHM_VERSION
from selsearch_cli.sources.shards import Shard
from selsearch_cli.store.stored_regions import pack_regions

KIND = "proposals"
FORMAT_VERSION = 2
# Each whole number of a Record: its dataset, and the type that it is stored in.
COLUMNS = {
    "width": ("images/width", np.int32),
    "height": ("images/height", np.int32),
    "orientation": ("images/orientation", np.uint8),
    "stamp": ("source/stamp", np.int64),
    "digest": ("source/digest", np.int64),
    "offset": ("source/offset", np.int64),
    "opencv_orientation": ("images/opencv_orientation", np.uint8),
    "detectron2_orientation": ("images/detectron2_orientation", np.uint8),
    "bands_left_out": ("images/bands_left_out", np.uint16),
}
# These are stored only if some image has another value than this.
RARE_COLUMNS = {"opencv_orientation": 1, "detectron2_orientation": 1, "bands_left_out": 0}
# For each field of `Frames`, in order, its column.
FRAME_COLUMNS = {
    "pillow": "orientation",
    "opencv": "opencv_orientation",
    "detectron2": "detectron2_orientation",
}
# For each dataset that the images share, the one that says where each image's rows begin.
STARTS = {"boxes": "images/start", "regions/data": "regions/start"}


class Record(NamedTuple):
    """One image as it is stored.

    `stamp` and `digest` fingerprint its file's status and bytes. For a member of a container, the
    stamp is the container's, and `offset` tells the source where the member lies. `confidence` is
    uint8, in 255ths.
    """

    name: str
    width: int = 0
    height: int = 0
    orientation: int = 1
    stamp: int = 0
    digest: int = 0
    offset: int = 0
    error: str = ""
    boxes: Array = np.empty((0, 4), np.int32)
    scores: Array = np.empty(0, np.float32)
    confidence: Array | None = None
    regions: bytes = b""
    opencv_orientation: int = 1
    detectron2_orientation: int = 1
    bands_left_out: int = 0

    @classmethod
    def of(cls, name: str, found: Proposals, **columns: Any) -> Record:
        regions, confidence = b"", None
        if found.region_source is not None and not found.error:
            regions = pack_regions(found)
        if found.confidence is not None:
            confidence = confidence_steps(found.confidence)
        return cls(
            name, found.width, found.height, error=found.error, boxes=found.boxes,
            scores=found.scores, confidence=confidence, regions=regions,
            **dict(zip(FRAME_COLUMNS.values(), found.frames, strict=True), **columns),
        )  # fmt: skip


def damaged(source: object, problem: object) -> DamageError:
    return DamageError(
        f"{source} is damaged: {problem}. Copy it again, or repeat the command that made it with "
        "--overwrite, which keeps the images that are sound."
    )


@dataclass(frozen=True)
class Header:
    """A file's attributes.

    `folder` is the path or URL that the images' names start from. `listing` is a digest of the
    images that a shard was cut from. `backbone` and `backbone_revision` name the pretrained network
    whose features the order used, if any.
    """

    config: Config
    folder: str = ""
    model_digest: str = ""
    algorithm_version: int = ALGORITHM_VERSION
    shard: Shard | None = None
    listing: str = ""
    backbone: str = ""
    backbone_revision: str = ""

    @classmethod
    def new(cls, config: Config, **others: Any) -> Header:
        if config.rank == "semantic":
            others |= backbone.ATTRIBUTES
        return cls(config, model_digest=model_digest(config), **others)

    @classmethod
    def from_attributes(cls, values: Mapping[str, Any], source: str) -> Header:
        return cls(
            config=parse_config(values["config"], f"the config in {source}"),
            folder=values["image_folder"],
            model_digest=values["model_sha256"],
            algorithm_version=int(values["algorithm_version"]),
            shard=Shard(*map(int, values["shard"].split("/"))) if "shard" in values else None,
            listing=values.get("listing_sha256", ""),
            backbone=values.get("backbone", ""),
            backbone_revision=values.get("backbone_revision", ""),
        )

    @property
    def preset(self) -> str | None:
        """The preset that has the same strategies, if any."""
        presets = {load_config(name).hierarchies: name for name in preset_names(PRESETS)}
        return presets.get(load_config(self.config, object_size=None).hierarchies)

    def attributes(self) -> dict[str, Any]:
        return {
            "config": self.config.to_yaml(),
            "seed": self.config.seed,
            "rank": self.config.rank,
            "model_sha256": self.model_digest,
            "backbone": self.backbone,
            "backbone_revision": self.backbone_revision,
            "algorithm_version": self.algorithm_version,
            "image_folder": self.folder,
            **({"shard": str(self.shard), "listing_sha256": self.listing} if self.shard else {}),
        }

    def differences(self, other: Header) -> list[str]:
        """Whatever would make the two give other results, as "top: 10, not 20" (ours first)."""
        ours, theirs = self._settings(), other._settings()
        if not (self.config.is_tiled and other.config.is_tiled):
            del ours["top_grows"]
        found = [
            f"{key}: {ours[key]}, not {theirs[key]}".lower()
            for key in ours
            if ours[key] != theirs[key]
        ]
        one, two = ({*c.hierarchies, *c.tile_hierarchies} for c in (self.config, other.config))
        presets = {self.preset, other.preset} if one != two else set()
        # One preset has other strategies in tiles, and the setting that asks for tiles is named.
        if one == two or (found and len(presets) == 1 and self.preset):
            return found
        if len(presets - {None}) == 2:
            change = f"preset {self.preset}, not {other.preset}"
        else:
            example = ", ".join(f"{key} {value}" for key, value in min(one ^ two)._asdict().items())
            counts = f"{len(one)}, not {len(two)}" if len(one) != len(two) else "others"
            change = f"{counts} (only one side has {example})"
        return [f"config strategies: {change}", *found]

    def _settings(self) -> dict[str, Any]:
        settings = self.config.as_dict()
        del settings["strategies"], settings["tile_strategies"]
        settings["model"] = self.model_digest[:12] or None  # its content counts, not its path
        settings["regions"] = {True: "all", False: "none"}.get(settings["regions"], "kept")
        settings["backbone"] = self.backbone or None
        settings["backbone revision"] = self.backbone_revision or None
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
    return sha256_of(path)
