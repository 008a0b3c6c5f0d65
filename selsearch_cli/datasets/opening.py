"""The dataset that a command's --voc or --coco option names."""

from pathlib import Path

from selsearch_cli.datasets.annotations import Dataset
from selsearch_cli.datasets.coco import CocoDataset
from selsearch_cli.datasets.voc import VocDataset
from selsearch_cli.errors import UsageError


def open_dataset(voc: Path | None, coco: Path | None) -> Dataset:
    if voc and not coco:
        return VocDataset(voc)
    if coco and not voc:
        return CocoDataset(coco)
    raise UsageError("Give the annotations once: either --voc DIR or --coco FILE.json.")
