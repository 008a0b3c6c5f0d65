"""Train detectors on a VOC folder's `train`, and print their mAP on `val` and their cost.

python scripts/bench/detector_accuracy.py VOC2007 results/            the default preset
python scripts/bench/detector_accuracy.py VOC2007 results/ --changes  a light one, change by change

Models and detections stay in the results folder, and a model that is there is not trained again.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import yaml
from runs import Cost, measure

from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.detector.assessment import Assessment, assess
from selsearch_cli.detector.config import load_detector_config
from selsearch_cli.detector.model import load_detector
from selsearch_cli.detector.precision import HIT, IGNORED

LIGHT = {
    "descriptors": [{"kind": "sift", "sigma": 1.2}],
    "rounds": 1,
    "max_negatives": 1000,
}
CHANGES = {
    "none": {},
    "step 4": {"step": 4},
    "step 1": {"step": 1, "max_points": None},
    "no tree": {"branches": 2},
    "no PCA": {"components": None},
    "all points": {"max_points": None},
    "1000 points": {"max_points": 1000},
    "13 knots": {"knots": list(load_detector_config("paper").knots)},
    "all first negatives": {"max_negatives": 20_000},
    "no surround": {"surround": False},
    "no shortlist": {"shortlist": None},
    "no mirror": {"mirror": False},
    "no additions": {
        "root": False,
        "surround": False,
        "min_contrast": 0,
        "mirror": False,
        "proposal_positives": False,
        "mine_positive_images": False,
        "voting": None,
    },
}


def cost_text(cost: Cost) -> str:
    cpu, memory = cost.parent_cpu + cost.worker_cpu, max(cost.parent_mb, cost.worker_mb)
    return f"{cpu:.0f} s of CPU, {cost.seconds:.0f} s in all, {memory:.0f} MB"


def reliability(assessment: Assessment, model: Path) -> str:
    """For each band of confidence: its detections, their mean confidence, and the share right."""
    detector, edges = load_detector(model), [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]
    labels, scores, outcomes = map(np.concatenate, zip(*assessment.judged, strict=True))
    counted = (outcomes != IGNORED) & (labels < len(assessment.classes) - 1)
    own_labels = np.array(list(map(detector.classes.index, assessment.classes[:-1])))
    confidence = detector.check_confidence().confidence(
        own_labels[labels[counted]], scores[counted]
    )
    is_hit, bands = outcomes[counted] == HIT, np.digitize(confidence, edges[1:-1])
    return "\n".join(
        f"confidence from {edges[band]}: {np.sum(bands == band):,} detections, "
        f"mean {confidence[bands == band].mean():.3f}, right {is_hit[bands == band].mean():.3f}"
        for band in np.unique(bands)
    )


def trial(name: str, settings: dict, voc: Path, folder: Path, *options: object) -> str:
    """Print one line, and return the tables by class and by confidence."""
    stem = folder / re.sub(r"\W", "-", name)
    config, model, found = (stem.with_suffix(suffix) for suffix in (".yaml", ".h5", ".json"))
    config.write_text(yaml.safe_dump(settings))
    training = "kept"
    if not model.exists():
        given = "--voc", voc, "--split", "train", "-c", config, "-o", model
        training = cost_text(measure("detector", "train", *given, *options))
    images = voc / "JPEGImages", "--list", voc / "ImageSets/Main/val.txt"
    running = cost_text(measure("detector", "run", model, *images, "-o", found, *options))
    assessment = assess(found, VocAnnotations(voc, "val"))
    figures = "mAP {map:.3f}, all points {map_all_points:.3f}".format_map(assessment.summary())
    print(f"{name:20}{figures}; training: {training}; detecting: {running}", flush=True)
    return f"{assessment.text()}\n{reliability(assessment, model)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("voc", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--changes", nargs="*", choices=CHANGES, help="with no names, all of them")
    parser.add_argument("-j", "--jobs", default=1)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.changes is None:
        print(trial("default", {}, given.voc, given.folder, "-j", given.jobs))
    else:
        search, stored = given.folder / "search.yaml", given.folder / "proposals.h5"
        search.write_text(load_detector_config().proposals.to_yaml())
        measure("run", given.voc / "JPEGImages", "-c", search, "--no-regions", "-o", stored)
        for name in given.changes or CHANGES:
            options = "--proposals", stored, "-j", given.jobs
            trial(name, LIGHT | CHANGES[name], given.voc, given.folder, *options)
