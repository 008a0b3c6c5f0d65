"""Train the shipped model of the learned order, on VOC 2007 train and a sample of COCO.

Half of the COCO classes that VOC lacks lose their labels, so that scripts/bench/search.py can
measure the model on classes that it never saw.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from selsearch_cli import list_images, load_config, open_annotations
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.ranking.learned.model_file import save_ranker
from selsearch_cli.ranking.learned.perceptron import fit
from selsearch_cli.ranking.learned.training import collect_samples
from selsearch_cli.sources.mapping import ImageMapper

UNSEEN = Path(__file__).with_name("unseen_classes.txt").read_text().splitlines()
COCO_COPIES = 2  # The sample of COCO is small beside VOC.


def without_unseen(example):
    objects = example.objects
    hidden = replace(objects, ignored=objects.ignored | np.isin(objects.classes, UNSEEN))
    return example._replace(objects=hidden.counted())


def train(voc_folder, coco_folder, jobs):
    config, mapper = load_config("balanced"), ImageMapper(jobs)
    voc = all_examples(None, open_annotations(voc=voc_folder, split="train"))
    coco = all_examples(
        list_images([coco_folder / "tune"]),
        open_annotations(coco=coco_folder / "instances_tune.json"),
    )
    coco = [example for example in map(without_unseen, coco) if len(example.objects.boxes)]
    parts = [collect_samples(config, voc, 0, mapper)]
    parts += [collect_samples(config, coco, 0, mapper)] * COCO_COPIES
    network = fit(*map(np.concatenate, zip(*parts, strict=True)), seed=0)
    trained_on = f"{len(voc):,} images of PASCAL VOC 2007 train and {len(coco)} of COCO 2017"
    return network, config.to_yaml(), trained_on


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path, help="VOC2007/, with all of train")
    parser.add_argument("coco", type=Path, help="holds tune/ and instances_tune.json")
    parser.add_argument("--output", type=Path, default=Path("configs/ranker.h5"))
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    save_ranker(arguments.output, *train(arguments.voc, arguments.coco, arguments.jobs))
