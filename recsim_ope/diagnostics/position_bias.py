"""Whether logged rankings can tell what a position does from what an item does."""

import numpy as np
import pandas as pd

from recsim_ope.data.rankings import Rankings
from recsim_ope.diagnostics.diagnostic import EXPLORATION, Diagnostic

_FEWEST_SHOWINGS = 3  # Two often fall at one position by chance.
_MOST_PINNED = 0.5
# Beyond it, the prior on the model's errors sets the interval more than the logs do.
_MOST_EXTRAPOLATION = 1.5
_MOST_HIDDEN = 2  # Standard errors. Less than that is only added to the interval.
RANDOMISE = (
    "Randomise: swap neighbouring items in a few requests in a hundred, and now and then show a "
    "candidate that would not have been shown."
)


def pinned_items(sample: Rankings) -> Diagnostic:
    """The share of the showings that repeat one item, or one item and score, at one position."""
    slates = sample.offer.slate
    is_counted = slates.is_filled & slates.is_filled[:, 1:].any(1, keepdims=True)
    showings = pd.DataFrame(
        {
            "item": slates.items.labels[..., 0][is_counted],
            "score": slates.scores[:, :, 0, 0][is_counted],
            "position": slates.position[is_counted],
        }
    )
    is_pinned = np.zeros(len(showings), bool)
    for key in (["item"], ["item", "score"]):
        positions = showings.groupby(key).position
        never_moves = positions.transform("min") == positions.transform("max")
        is_pinned |= never_moves & (positions.transform("size") >= _FEWEST_SHOWINGS)
    share = is_pinned.sum() / max(len(showings), 1)
    return Diagnostic.at_most(
        "pinned_share",
        share,
        _MOST_PINNED,
        f"{share:.0%} of the showings repeat an item at the only position that it ever has.",
        f"So position bias cannot be told apart from relevance. {RANDOMISE}",
        EXPLORATION,
    )


def extrapolation(error: float, noise: float, has_positions: bool) -> Diagnostic:
    """`error` is what the balancing weights cannot correct, and `noise` the standard error."""
    cause = (
        "The logs hardly cover such slates, or cannot tell position bias apart from relevance. "
        + RANDOMISE
        if has_positions
        else "The logs hardly cover the policy's choices. Explore more."
    )
    return Diagnostic.at_most(
        "extrapolation",
        error,
        _MOST_EXTRAPOLATION * noise,
        f"The model could be off by {error:.3g} in ways that no weighting of the logs would show.",
        cause,
        EXPLORATION,
    )


def hidden_relevance(bias: float, noise: float) -> Diagnostic:
    """For a fitted logging policy, whose misses may not be randomness."""
    return Diagnostic.at_most(
        "hidden_relevance",
        bias,
        _MOST_HIDDEN * noise,
        f"What only the logging policy may have known could move the value by {bias:.3g}.",
        "Nothing shows that its order was random, so position bias cannot be told apart from "
        f"relevance. Give its logging_score or pscore. {RANDOMISE}",
    )
