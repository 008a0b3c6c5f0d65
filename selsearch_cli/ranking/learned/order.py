"""The learned and semantic orders: objectness and box regression by a network, then set cover.

A box's regressed versions compete with each other and with the original in the set cover, which
takes the place of non-maximum suppression.
"""

import numpy as np

from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import Candidates, Ranked, distinct, is_first
from selsearch_cli.ranking.confidence import clarity_of, confidence_of
from selsearch_cli.ranking.contrast import box_contrasts
from selsearch_cli.ranking.learned.judgement import Judgement, judge_once
from selsearch_cli.ranking.learned.model_file import network_of
from selsearch_cli.ranking.learned.semantic.backbone import backbone_folder
from selsearch_cli.ranking.learned.semantic.picks import semantic_picks, with_voted
from selsearch_cli.ranking.learned.shortlist import Shortlist, shortlist, tile_shortlist
from selsearch_cli.ranking.tile_weights import Weighed
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.tiles import Tile

_MAX_PICKS = 1200
_UNSCORED_ODDS = 0.02
_UNSCORED_WEIGHT = 1e-12  # This puts a tile's candidates behind all the boxes that were judged.


def learned_order(forest: Forest, candidates: Candidates, config: Config) -> Ranked:
    """First the boxes, regressed or not, that cover the scores best; then the other candidates."""
    listed = shortlist(forest, candidates, config)
    versions, _, odds_of = _judge(forest, listed, config)
    n_picks, others = min(config.top or _MAX_PICKS, _MAX_PICKS), listed.by_votes
    is_semantic = config.rank == "semantic"
    picks = semantic_picks(versions, listed, n_picks) if is_semantic else versions.cover(n_picks)
    pool = np.concatenate([versions.boxes, others.boxes])
    order = np.r_[picks, len(versions.boxes) : len(pool)]
    boxes, box_of = distinct(pool.take(order, axis=0))
    boxes, kept = boxes[: config.top], order[is_first(box_of)][: config.top]
    rows = np.r_[versions.sources, : len(others.boxes)][kept]
    scored = odds_of()
    odds = np.pad(scored, (0, len(pool) - len(scored)), constant_values=_UNSCORED_ODDS)[kept]
    confidence = confidence_of(forest, boxes, odds, box_contrasts(forest, boxes)[0])
    return Ranked(boxes, others.nodes[rows], confidence)


def learned_weights(forest: Forest, candidates: Candidates, tile: Tile) -> Weighed:
    """Regressed boxes, by the geometric mean of the model's weight and the vote; then the rest."""
    listed = tile_shortlist(forest, candidates, tile)
    versions, how_much, _ = _judge(forest, listed, tile.config)
    is_semantic = tile.config.rank == "semantic"
    sources, regressed, shares = with_voted(versions, listed) if is_semantic else versions
    # The shares add up alike in every tile, so they are scaled by how much the model sees in it.
    weights = np.sqrt(shares * how_much * np.sqrt(listed.votes[sources]))
    others = listed.by_votes
    by_place = _UNSCORED_WEIGHT * len(others.boxes) / np.arange(1, len(others.boxes) + 1)
    boxes = np.concatenate([regressed, others.boxes])
    return Weighed(
        boxes,
        np.concatenate([others.nodes[sources], others.nodes]),
        np.concatenate([weights, by_place]),
        clarity_of(forest, boxes, box_contrasts(forest, boxes)[0]),
    )


def _judge(forest: Forest, listed: Shortlist, config: Config) -> Judgement:
    network = network_of(config)
    if not network.encoder:
        return judge_once(network, forest, listed, config)
    backbone_folder()  # This explains a missing extra before an import fails.
    from selsearch_cli.ranking.learned.semantic.rounds import judge_twice

    return judge_twice(network, forest, listed, config)
