"""A small shop's search logs, made up for the manual and for trying the package."""

import numpy as np
import pandas as pd
import scipy.special

_CANDIDATES, _SHOWN, _CATALOGUE = 12, 5, 400


def example_rankings(requests: int = 5_000, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table of rankings, and one of the clicks and purchases that followed.

    The logged order is a Plackett-Luce draw on `old_score`, at a temperature of 1. `new_score`
    knows better what users like, and `margin_score` puts dear items first.
    """
    rng, shape = np.random.default_rng(seed), (requests, _CANDIDATES)
    item = rng.integers(_CATALOGUE // _CANDIDATES, size=shape) * _CANDIDATES + np.arange(
        _CANDIDATES
    )
    price = np.random.default_rng(0).lognormal(3, 0.5, _CATALOGUE).round(2)[item]
    relevance = rng.normal(size=shape) - 0.5 * np.log(price / 20)
    old, new = (share * relevance + rng.normal(0, 0.5, shape) for share in (0.4, 1.0))
    position = 1 + np.argsort(np.argsort(-old - rng.gumbel(size=shape), 1), 1)
    chance = scipy.special.expit(relevance - 1.5) / position * (position <= _SHOWN)
    is_clicked = rng.random(shape) < chance
    is_bought = is_clicked & (rng.random(shape) < 0.3)

    columns = {
        "request_id": np.arange(requests)[:, None],
        "user_id": rng.integers(requests // 2 + 1, size=(requests, 1)),
        "device": rng.choice(["phone", "laptop"], (requests, 1)),
        "item_id": np.char.add("sku-", item.astype(str)),
        "price": price,
        "position": np.where(position <= _SHOWN, position, np.nan),
        "old_score": old,
        "new_score": new,
        "margin_score": np.log(price),
    }
    rankings = pd.DataFrame(
        {name: np.broadcast_to(c, shape).ravel() for name, c in columns.items()}
    )
    ids = rankings[["request_id", "item_id"]]
    clicks = ids[is_clicked.ravel()].assign(event="click")
    purchases = ids[is_bought.ravel()].assign(event="purchase", value=price[is_bought])
    return rankings.astype({"position": "Int64"}), pd.concat([clicks, purchases], ignore_index=True)
