"""How well masks fit objects, and what they cost a data loader. It prints Markdown tables.

python scripts/bench/masks.py ../shared/data
"""

import os
import re
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import click
import cv2
import numpy as np
from tabulate import tabulate

from selsearch_cli import Proposals, list_images, load_config, open_annotations, propose, run
from selsearch_cli.annotations.base import Annotations, Mask
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import Config

N_BOXES, LEAST_OVERLAP = 100, 0.7
N_STORED, N_LOADED, ROUNDS = 30, 300, 3
MANUAL = Path(__file__).parents[2] / "docs/guides/data-loader.md"


def drawn(mask: Mask, found: Proposals) -> np.ndarray:
    whole, (height, width) = np.zeros((found.height, found.width), bool), mask.pixels.shape
    whole[mask.top : mask.top + height, mask.left : mask.left + width] = mask.pixels
    return whole


def quality(folder: Path, annotations: Annotations, config: Config) -> dict[str, object]:
    """Mean mask IoU over the objects that one of the first boxes fits, each with its best box."""
    results, seconds = defaultdict(list), defaultdict(list)
    for example in all_examples(list_images([folder]), annotations):
        if (masks := annotations.masks(example.objects)) is None:
            continue
        found = propose(example.pixels(), config, top=N_BOXES)
        kept = replace(found, region_source=found.patches())
        counted = ~drawn(masks.void or Mask(np.zeros((0, 0), bool)), found)
        fits, call = overlaps(example.objects.boxes, found.boxes), "First call, ms"
        for given, fit, ignored in zip(masks.objects, fits, example.objects.ignored, strict=True):
            if not isinstance(given, Mask) or ignored or fit.max(initial=0) < LEAST_OVERLAP:
                continue
            x0, y0, x1, y1 = box = found.boxes[fit.argmax()]
            truth = drawn(given, found)
            filled = np.zeros_like(truth)
            filled[y0:y1, x0:x1] = True
            started = time.thread_time()
            segmented = found.segment(box)
            seconds[call].append(time.thread_time() - started)
            call = "Later, ms"
            for name, mask in {
                "Filled box": filled,
                "`mask(i)`": found.mask(fit.argmax()),
                "`segment`": segmented,
                "`segment`, kept": kept.segment(box),
            }.items():
                results[name].append((mask & truth).sum() / ((mask | truth) & counted).sum())
    of_segment = np.array(results["`segment`"])
    return {
        "Objects": len(of_segment),
        **{name: f"{np.mean(values):.3f}" for name, values in results.items()},
        "IoU ≥ .5": f"{np.mean(of_segment >= 0.5):.0%}",
        "IoU ≥ .75": f"{np.mean(of_segment >= 0.75):.0%}",
        **{name: f"{1000 * np.median(values):.1f}" for name, values in seconds.items()},
    }


def cpu_seconds() -> float:
    """Of this process and of its workers that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def loader_costs(folder: Path, config: Config, workers: int) -> list[dict[str, object]]:
    """The manual's own dataset over each kind of file. The kinds take turns."""
    import torch

    torch.set_num_threads(1)
    manual: dict[str, type] = {}
    code = re.findall(r"```python\n(.*?)\nif __name__", MANUAL.read_text("utf-8"), re.DOTALL)[0]
    exec(code, manual)
    images = list_images(sorted(folder.iterdir())[:N_LOADED])
    options = {"`--no-regions`": False, "`--regions kept`": "kept", "`--regions all`": "all"}
    with tempfile.TemporaryDirectory() as scratch:
        paths = {name: Path(scratch, f"{value}.h5") for name, value in options.items()}
        for name, path in paths.items():
            run(images, path, load_config(config, top=N_STORED, regions=options[name]), jobs=1)
        loaders = {
            name: torch.utils.data.DataLoader(
                manual["RandomCrops"](path), batch_size=8, shuffle=True, collate_fn=list,
                num_workers=workers,
                multiprocessing_context="fork" if workers else None,  # so that their time counts
            )
            for name, path in paths.items()
        }  # fmt: skip
        rates = defaultdict(float)
        for _ in range(ROUNDS):
            for name, loader in loaders.items():
                started = cpu_seconds()
                n_images = 0
                for batch in loader:
                    n_images += len(batch)
                    _ = [manual["masks_of"](sample) for sample in batch if "bits" in sample]
                rates[name] = max(rates[name], n_images / (cpu_seconds() - started))
        return [
            {
                "File": name,
                "KB per image": f"{paths[name].stat().st_size / len(images) / 1000:.1f}",
                "Images per CPU second": round(rate),
                "Share of the first": f"{rate / rates['`--no-regions`']:.0%}",
            }
            for name, rate in rates.items()
        ]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-c", "--config", default="balanced", show_default=True)
@click.option("--rank", help="The order of the boxes.")
@click.option("--only", type=click.Choice(["quality", "loader"]), help="The loader needs torch.")
@click.option("--workers", default=0, help="The loader's worker processes.")
def main(data: Path, config: str, rank: str | None, only: str | None, workers: int) -> None:
    cv2.setNumThreads(1)
    search, voc = load_config(config, **({"rank": rank} if rank else {})), data / "VOC2007"
    if only != "loader":
        sets = {
            "VOC 2007 segmentation `val`": (voc / "JPEGImages", {"voc": voc}),
            "COCO `val2017`": (data / "coco/val", {"coco": data / "coco/instances_val.json"}),
            "Nuclei": (
                data / "scenes/nuclei/images",
                {"coco": data / "scenes/nuclei/instances.json"},
            ),
        }
        rows = [
            {"Images": name, **quality(folder, open_annotations(**given), search)}
            for name, (folder, given) in sets.items()
        ]
        click.echo(tabulate(rows, "keys", "github", disable_numparse=True) + "\n")
    if only != "quality":
        click.echo(tabulate(loader_costs(voc / "JPEGImages", search, workers), "keys", "github"))


if __name__ == "__main__":
    main()
