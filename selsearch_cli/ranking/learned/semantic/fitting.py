"""Fitting the semantic order: the perceptron's errors go on back into the encoder."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.blas import one_blas_thread
from selsearch_cli.boxes import overlaps
from selsearch_cli.ranking.learned.features import N_FEATURES, offsets
from selsearch_cli.ranking.learned.network import ACTIVATION_STEPS, Network, Predictions, logistic
from selsearch_cli.ranking.learned.perceptron import Trainer, standard_scale
from selsearch_cli.ranking.learned.regression import moved
from selsearch_cli.ranking.learned.semantic.encoder import encode, untrained_encoder
from selsearch_cli.ranking.learned.semantic.lessons import Lesson
from selsearch_cli.ranking.learned.semantic.patches import one_torch_thread
from selsearch_cli.ranking.learned.semantic.view import N_INPUTS, Describer, View

HIDDEN = (256, 192)
EPOCHS = 5
NEAR = 0.35
_RATE = 1.5e-3
_FEWEST_STEPS = 300
_VIEWS_PER_STEP = 4
_NEAR_BOXES = 10  # for each object
_MOST_OBJECTS = 8  # of one view
_FAR_BOXES = 24
_REGRESSED_BOXES = 32
_DROPOUT = 0.15
_WINDOW = 32  # A step sees at most this many patches of a tile's width and height.


@one_blas_thread()
@one_torch_thread()
def fit_semantic(lessons: Sequence[Lesson], seed: int, start: Network | None = None) -> Network:
    """Train from scratch, or carry on from `start`."""
    random = np.random.default_rng(seed)
    some = [lessons[i].view for i in range(0, len(lessons), len(lessons) // 50 + 1)]
    patches = np.concatenate(
        [view.patches.reshape(-1, view.patches.shape[2])[::7] for view in some]
    )
    first = start.encoder if start else untrained_encoder(patches, random)
    arrays = {name: array.copy() for name, array in first.items()}
    encoder = {name: torch.from_numpy(array) for name, array in arrays.items()}
    mean, spread = _scale(some, encoder)
    trainer = Trainer(mean, spread, HIDDEN, random, near=NEAR, start=start, encoder=arrays)
    trained = {
        name: one.requires_grad_()
        for name, one in encoder.items()
        if name.endswith(("_weights", "_biases"))
    }
    n_steps = max(EPOCHS * len(lessons) // _VIEWS_PER_STEP, _FEWEST_STEPS)
    n_epochs = math.ceil(n_steps * _VIEWS_PER_STEP / len(lessons))
    order = (i for _ in range(n_epochs) for i in random.permutation(len(lessons)))
    for _ in trainer.steps(n_steps, _RATE):
        batch = [_cropped(lessons[next(order)], random) for _ in range(_VIEWS_PER_STEP)]
        _learn(trainer, encoder, batch, random)
        for name, tensor in trained.items():
            trainer.encoder_gradients[name], tensor.grad = tensor.grad.numpy(), None
    return trainer.network()


def _scale(views: Sequence[View], encoder: dict[str, torch.Tensor]) -> tuple[Array, Array]:
    """The inputs' means and spreads. The encoder sets the scale of its own."""
    samples = []
    with torch.inference_mode():
        for view in views:
            describe = Describer(view, encode(encoder, view.patches, view.evidence))
            rows = np.arange(0, len(view.boxes), 5)
            samples.append(describe(rows, view.boxes[rows]).numpy()[:, :N_FEATURES].copy())
    mean, spread = standard_scale(np.concatenate(samples))
    others = 0, N_INPUTS - N_FEATURES
    return np.pad(mean, others), np.pad(spread, others, constant_values=ACTIVATION_STEPS)


def _learn(
    trainer: Trainer,
    encoder: dict[str, torch.Tensor],
    batch: list[Lesson],
    random: np.random.Generator,
) -> None:
    """Both rounds of the order, as in Cascade R-CNN, but with one perceptron for both."""
    describers = []
    for view, _ in batch:
        is_kept = random.random(view.patches.shape[2]) > _DROPOUT
        kept = np.asarray(is_kept, np.float32) / (1 - _DROPOUT)
        describers.append(Describer(view, encode(encoder, view.patches, view.evidence, kept)))
    chosen = [_first_boxes(lesson, random) for lesson in batch]
    all_inputs, all_errors = [], []
    for _ in range(2):
        inputs = torch.cat(
            [describe(*one) for describe, one in zip(describers, chosen, strict=True)]
        )
        targets = [
            _targets(lesson, boxes) for lesson, (_, boxes) in zip(batch, chosen, strict=True)
        ]
        shifts, best = map(np.concatenate, zip(*targets, strict=True))
        predictions, errors = trainer.learn(inputs.detach().numpy(), shifts, best)
        all_inputs.append(inputs)
        all_errors.append(torch.from_numpy(trainer.input_errors(errors)))
        cuts = np.cumsum([len(boxes) for _, boxes in chosen])[:-1]
        by_view = map(
            Predictions._make, zip(*(np.split(part, cuts) for part in predictions), strict=True)
        )
        chosen = [
            _next_boxes(lesson.view, *one, predicted, random)
            for lesson, one, predicted in zip(batch, chosen, by_view, strict=True)
        ]
    torch.autograd.backward(all_inputs, all_errors)


def _targets(lesson: Lesson, boxes: Array) -> tuple[Array, Array]:
    table = overlaps(lesson.objects, boxes)
    shifts = offsets(boxes, lesson.objects[table.argmax(axis=0)])
    return shifts.astype(np.float32), table.max(axis=0).astype(np.float32)


def _first_boxes(lesson: Lesson, random: np.random.Generator) -> tuple[Array, Array]:
    """Some boxes for each object, so that small ones count, and some on none: sources and sides."""
    table = overlaps(lesson.objects, lesson.view.boxes)
    owner = np.where(table.max(axis=0) >= NEAR, table.argmax(axis=0), -1)
    # The first boxes of a view are drawn more often, as they are the likelier false alarms.
    shuffled = np.argsort(random.exponential(np.sqrt(np.arange(len(owner)) + 30)))
    owner = owner[shuffled]
    owners = random.permutation(np.unique(owner[owner >= 0]))[:_MOST_OBJECTS]
    rows = np.concatenate(
        [shuffled[owner == -1][:_FAR_BOXES], *(shuffled[owner == i][:_NEAR_BOXES] for i in owners)]
    )
    return rows, lesson.view.boxes[rows]


def _next_boxes(
    view: View, sources: Array, boxes: Array, predictions: Predictions, random: np.random.Generator
) -> tuple[Array, Array]:
    """Regressed versions of some boxes, drawn by the network's belief in them."""
    belief = np.sqrt(logistic(predictions.score)) + 0.05
    rows = np.argsort(random.exponential(1 / belief))[: max(_REGRESSED_BOXES, len(boxes) // 2)]
    logits = predictions.mixture[rows]
    versions = np.argmax(logits + random.gumbel(size=logits.shape), axis=1)
    regressed = moved(boxes[rows], predictions.offsets[rows, versions], tuple(view.size))
    is_empty = (regressed[:, 2:] <= regressed[:, :2]).any(axis=1, keepdims=True)
    return sources[rows], np.where(is_empty, boxes[rows], regressed)


def _cropped(lesson: Lesson, random: np.random.Generator) -> Lesson:
    """A window of a large tile, about one of its objects or of its boxes."""
    view, objects = lesson
    grid = np.array(view.patches.shape[1::-1])
    if grid.prod() <= _WINDOW**2:
        return lesson
    about = random.choice(objects if random.random() < 0.7 else view.boxes)
    extent = np.minimum(grid, _WINDOW)
    centre = (about[:2] + about[2:]) / 2 * grid / view.size
    first = np.int64(np.clip(centre - extent * random.uniform(0.2, 0.8, 2), 0, grid - extent))
    shares = np.array([first, first + extent]) / grid
    near, far = np.rint(shares * view.size).astype(np.int32)
    inside = ((view.boxes[:, :2] >= near) & (view.boxes[:, 2:] <= far)).all(axis=1)
    if not inside.any():
        return lesson

    def cut(maps: Array) -> Array:
        (x0, y0), (x1, y1) = np.rint(shares * maps.shape[1::-1]).astype(int)
        return np.ascontiguousarray(maps[y0:y1, x0:x1])

    origin = np.tile(near, 2)
    rows, boxes, scalars = view.rows[inside], view.boxes[inside] - origin, view.scalars[inside]
    window = View(cut(view.patches), cut(view.evidence), far - near, rows, boxes, scalars)
    return Lesson(window, objects - origin)
