"""Recall and confidence of the orders, with the shipped models and with models trained on a scene.

It needs the semantic extra. scripts/bench/search.py has the times.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from search import FIRST, SCENES, UNSEEN, samples
from sklearn.metrics import roc_auc_score

from selsearch_cli import list_images, load_config, open_annotations, propose, train_ranker
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import MODELS
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.evaluation.metrics import average_recall

ORDERS = ["consensus", *MODELS]
COUNTS = 10, 100, 1000
N_ANNOTATED = 20
# Each scene's object size, and which images may be learned from. Nuclei of other sizes come from
# other experiments.
OWN = {
    "nuclei": ((6, 60), lambda objects: (objects.width, objects.height) == (256, 256)),
    "blood": ((30, 250), lambda objects: objects.index < N_ANNOTATED),
}


def figures(config, images):
    best, classes, confidence, hits = [], [], [], []
    for rgb, objects, names, *_ in images:
        found = propose(rgb, config, top=max(COUNTS))
        best.append(match_boxes(objects, found.boxes, COUNTS).best_of_first)
        classes.extend(names)
        confidence.append(found.confidence[:FIRST])
        hits.append(overlaps(objects, found.boxes[:FIRST]).max(axis=0, initial=0) >= 0.5)
    first_hits = np.mean([of_image[0] for of_image in hits])
    best, confidence, hits = map(np.concatenate, (best, confidence, hits))
    unseen, near = np.isin(classes, UNSEEN), abs(confidence - 0.8) < 0.05
    return {
        **{f"AR@{count}": average_recall(best[:, i]) for i, count in enumerate(COUNTS)},
        "AR@100, unseen": average_recall(best[unseen, 1]) if unseen.any() else np.nan,
        "First box hits": first_hits,
        "AUC": roc_auc_score(hits, confidence) if 0 < hits.mean() < 1 else np.nan,
        "Hits near 0.8": hits[near].mean() if near.sum() >= 20 else np.nan,
    }


def show(title, configs, images):
    for number, (name, config) in enumerate(configs.items()):
        row = figures(config, images)
        if not number:
            print(f"\n| {title} | {' | '.join(row)} |\n|---{'|--:' * len(row)}|")
        cells = ("" if np.isnan(value) else f"{value:.3f}" for value in row.values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def own_models(folder, name, orders, scratch):
    object_size, may_learn = OWN[name]
    annotations = open_annotations(coco=folder / "instances.json")
    images = list_images([folder / "images"])
    examples = all_examples(images, annotations)
    annotated = [one.image.name for one in examples if may_learn(one.objects)][:N_ANNOTATED]
    configs = {rank: load_config(rank=rank, object_size=object_size) for rank in orders}
    for rank in (rank for rank in orders if rank in MODELS):
        model = scratch / f"{name}-{rank}.h5"
        train_ranker(images.only(annotated), annotations, model, configs[rank])
        configs[f"{rank}, trained"] = load_config(configs[rank], model=model)
    others = [one for one in examples if not may_learn(one.objects)]
    tested = [(one.pixels(), one.objects.boxes, one.objects.classes) for one in others]
    show(f"{name}, {len(others)} other images", configs, tested)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds VOC2007/, coco/ and scenes/")
    parser.add_argument("--sets", nargs="*", default=["voc", "coco", *SCENES])
    parser.add_argument("--own", nargs="*", default=list(OWN), choices=OWN)
    parser.add_argument("--orders", nargs="+", default=ORDERS, choices=ORDERS)
    options = parser.parse_args()
    shipped = {rank: load_config(rank=rank) for rank in options.orders}
    for set_name in options.sets:
        show(set_name, shipped, list(samples(set_name, options.data, None)))
    with tempfile.TemporaryDirectory() as scratch:
        for scene in options.own:
            own_models(options.data / "scenes" / scene, scene, options.orders, Path(scratch))
