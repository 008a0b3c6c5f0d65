"""The consensus order: agreement between hierarchies, then diversity. It uses no labels."""

import numpy as np

from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import Candidates, Ranked
from selsearch_cli.ranking.confidence import confidence_of, vote_odds
from selsearch_cli.ranking.cover import by_weight, greedy_cover, index_boxes
from selsearch_cli.ranking.votes import count_votes
from selsearch_cli.search.forest import Forest

# Set cover compares boxes in pairs, so it only picks the first boxes, and from a shortlist.
_SHORTLIST = 6000
_MAX_PICKS = 1200
_IOU_FLOOR = 0.5


def consensus_order(forest: Forest, candidates: Candidates, config: Config) -> Ranked:
    """First the boxes that cover the votes best, then the others by their votes."""
    votes = count_votes(forest, candidates, config)
    order = by_weight(votes.weights)
    shortlist, n_picks = order[:_SHORTLIST], min(config.top or _MAX_PICKS, _MAX_PICKS)
    index = index_boxes(candidates.boxes.take(shortlist, axis=0), _IOU_FLOOR)
    # The square root keeps a few strong votes from drawing all the first picks.
    weights = np.sqrt(votes.weights)
    cover = greedy_cover(index, weights[shortlist], n_picks)
    order = np.concatenate([shortlist[cover.picks], np.delete(order, cover.picks)])[: config.top]
    # A box that is not on the shortlist has only its own support.
    support = weights * ((1 - _IOU_FLOOR) / (weights[shortlist].sum() or 1))
    support[shortlist] = cover.support
    ranked, contrasts = candidates.ranked(votes.nodes[order]), votes.contrasts[order]
    odds = vote_odds(ranked.boxes, support[order], contrasts, *forest.size)
    return ranked._replace(confidence=confidence_of(forest, ranked.boxes, odds, contrasts))
