"""Each box's pixels as a file, in a folder per class as torchvision's `ImageFolder` reads them."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from selsearch_cli.export.containers import spreadsheet_path
from selsearch_cli.export.datasets import DatasetFormat, Entry, Objects, Written, file_name


@dataclass
class Crops(DatasetFormat):
    help = "folder: an image for each box, and crops.csv"

    def one_image(self, entry: Entry, objects: Objects) -> Written:
        rows = []

        def files() -> Iterator[tuple[str, bytes]]:
            pixels = objects.original.pixels()
            for rank, box in enumerate(np.rint(objects.boxes).astype(int).clip(0).tolist()):
                x0, y0, x1, y1 = box
                suffix, contents = objects.original.encoded(pixels[y0:y1, x0:x1])
                folder = file_name(self.classes[objects.labels[rank]])
                name = f"{folder}/{entry.stem}_{rank}{suffix}"
                confidence = "" if objects.scores is None else round(float(objects.scores[rank]), 6)
                rows.append([*map(spreadsheet_path, (name, entry.name)), rank, *box, confidence])
                yield name, contents

        return Written(files() if len(objects.boxes) else (), rows)

    def write_index(self, notes: Iterator[tuple[Entry, Any]], draft: Path) -> None:
        with (draft / "crops.csv").open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
            file.write("file,image,rank,x0,y0,x1,y1,confidence\n")
            for _, rows in notes:
                table.writerows(rows)

    def stem_of_file(self, path: Path) -> str:
        return path.stem.rpartition("_")[0]
