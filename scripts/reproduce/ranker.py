"""Train the shipped model of an order, on VOC 2007 train and a sample of COCO.

Half of the COCO classes that VOC lacks lose their labels, so that scripts/bench/search.py can
measure the model on classes that it never saw.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from selsearch_cli import list_images, load_config, open_annotations
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.config import MODELS
from selsearch_cli.ranking.learned.model_file import save_ranker
from selsearch_cli.ranking.learned.semantic.backbone import prepare_workers
from selsearch_cli.ranking.learned.training import train_network
from selsearch_cli.sources.mapping import ImageMapper

UNSEEN = Path(__file__).with_name("unseen_classes.txt").read_text().splitlines()
HELD_OUT = 200  # The weights of the semantic cover, and its confidence, were fitted on these.


def without_unseen(example):
    objects = example.objects
    hidden = replace(objects, ignored=objects.ignored | np.isin(objects.classes, UNSEEN))
    return example._replace(objects=hidden.counted())


def train(voc_folder, coco_folder, rank, jobs):
    config = load_config("balanced", rank=rank)
    voc = all_examples(None, open_annotations(voc=voc_folder, split="train"))
    coco = all_examples(
        list_images([coco_folder / "tune"]),
        open_annotations(coco=coco_folder / "instances_tune.json"),
    )
    coco = [example for example in map(without_unseen, coco) if len(example.objects.boxes)]
    # The sample of COCO is small beside VOC, so it counts twice. In the semantic order it does so
    # by being the only set that is mirrored.
    sets = [voc[HELD_OUT:], coco] if rank == "semantic" else [voc, coco, coco]
    network, _ = train_network(config, sets, 0, ImageMapper(prepare_workers(config, jobs)))
    trained_on = f"{len(sets[0]):,} images of PASCAL VOC 2007 train and {len(coco)} of COCO 2017"
    return network, config.to_yaml(), trained_on


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path, help="VOC2007/, with all of train")
    parser.add_argument("coco", type=Path, help="holds tune/ and instances_tune.json")
    parser.add_argument("--rank", choices=MODELS, default="learned")
    parser.add_argument("--output", type=Path, help="by default, the shipped model")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    output = arguments.output or Path("configs") / MODELS[arguments.rank]
    save_ranker(output, *train(arguments.voc, arguments.coco, arguments.rank, arguments.jobs))
