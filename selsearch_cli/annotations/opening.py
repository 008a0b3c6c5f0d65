"""The dataset that a command's --voc or --coco option names."""

from pathlib import Path

from selsearch_cli.annotations.base import Dataset
from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.errors import UsageError


def open_dataset(voc: Path | None, coco: Path | None) -> Dataset:
    if voc and not coco:
        return VocAnnotations(voc)
    if coco and not voc:
        return CocoAnnotations(coco)
    raise UsageError("Give the annotations once: either --voc DIR or --coco FILE.json.")
