"""Logs with several metrics, in which a policy helps in one country and hurts in another.

Each world is a function of a size, a seed and who acts: "old", which logs, or another. True
values come from letting it act. Unless asked, `read` does not give the models the country.
"""

import functools

import numpy as np
import pandas as pd
import scipy.special

import recsim_ope

COUNTRIES = np.array(["DE", "FR", "US"])
METRICS = ["click", "revenue", "returned", "dwell", "complaint"]
OFFERS = np.array(["coupon", "none", "shipping"])


def _countries(rng, size):
    return rng.choice(3, size, p=[0.5, 0.35, 0.15])


def _choose(rng, probabilities):
    return (probabilities.cumsum(1)[:, :-1] < rng.random((len(probabilities), 1))).sum(1)


def _metrics(rng, chance, price, other):
    """`dwell` and `complaint` follow `other`, which clicks do not."""
    click = rng.random(chance.shape) < chance
    return {
        "click": 1.0 * click,
        "revenue": click * price * rng.lognormal(0, 0.5, chance.shape),
        "returned": 1.0 * (click & (rng.random(chance.shape) < 0.3)),
        "dwell": other + rng.normal(size=chance.shape),
        "complaint": 1.0 * (rng.random(chance.shape) < scipy.special.expit(-2 - other)),
    }


def offers(size, seed, acting="old", boldness=1.0):
    """One step. Coupons get clicks and cost revenue, and the French dislike them."""
    rng = np.random.default_rng(seed)
    country, x = _countries(rng, size), rng.normal(size=(size, 3))
    logits = 0.5 * x + np.array([[0.5, 0, 0], [-0.5, 0, 0], [0, 0, 0.5]])[country]
    old = scipy.special.softmax(logits, 1)
    new = scipy.special.softmax(logits + boldness * np.c_[1 + x[:, 2], 0 * x[:, :2]], 1)
    action = _choose(rng, old if acting == "old" else new)
    liking = np.array([[1.2, 0, 0.3], [-0.6, 0, 0.3], [0.8, 0, 0]])[country, action]
    chance = scipy.special.expit(-1 + 0.6 * x[:, 0] + liking + 0.4 * country)
    other = np.sin(2 * x[:, 1]) * (action == 0) + 0.5 * x[:, 2] * (action == 2)
    rows = np.arange(size)
    columns = {"country": COUNTRIES[country], "action": OFFERS[action]}
    columns |= {"pscore": old[rows, action], "p_logged": new[rows, action]}
    columns |= {f"x_{n}": x[:, n] for n in range(3)}
    columns |= {f"new_{offer}": new[:, n] for n, offer in enumerate(OFFERS)}
    return pd.DataFrame(columns | _metrics(rng, chance, np.array([4, 10, 8])[action], other))


def readers(size, seed, acting="old", steps=12):
    """Many steps. Pushing gets clicks now, and tires readers at a pace that their country sets."""
    rng = np.random.default_rng(seed)
    country, (trust, mood), frames = _countries(rng, size), rng.normal(size=(2, size)), []
    for step in range(steps):
        old = scipy.special.expit(0.3 * trust + 0.4 * (country - 1))
        new = scipy.special.expit(1 + trust)
        pushed = rng.random(size) < (old if acting == "old" else new)
        chance = scipy.special.expit(trust + pushed - 0.5)
        columns = {"episode": np.arange(size), "step": step, "country": COUNTRIES[country]}
        columns |= {"x_0": trust, "x_1": mood, "action": 1 * pushed, "new_0": 1 - new, "new_1": new}
        columns |= {"pscore": np.where(pushed, old, 1 - old)}
        columns |= {"p_logged": np.where(pushed, new, 1 - new)}
        frames.append(pd.DataFrame(columns | _metrics(rng, chance, 10 - 5 * pushed, np.sin(mood))))
        tiring = np.array([0.0, 0.9, 0.3])[country]
        trust = 0.8 * trust + 0.2 - tiring * pushed + rng.normal(0, 0.3, size)
        mood = 0.7 * mood + 0.5 * pushed + rng.normal(0, 0.3, size)
    return pd.concat(frames).sort_values(["episode", "step"], ignore_index=True)


def shop(size, seed, acting="old", candidates=10, places=4):
    """Rankings. The new ranker favours cheap items, and in France knows nothing of relevance."""
    rng, shape = np.random.default_rng(seed), (size, candidates)
    country, relevance = _countries(rng, (size, 1)), rng.normal(size=shape)
    price, length = rng.lognormal(2, 0.6, shape), rng.normal(size=shape)
    old = 0.5 * relevance + rng.normal(0, 0.5, shape)
    new = (country != 1) * relevance - np.log(price) + 0.3 * length + rng.normal(0, 0.5, shape)
    score = {"old": old + rng.gumbel(size=shape), "new": new, "sorted": old}[acting]
    position = 1 + np.argsort(np.argsort(-score, 1), 1)
    chance = scipy.special.expit(relevance - 1 + 0.3 * country) / position**0.7
    columns = {"request_id": np.arange(size)[:, None], "country": COUNTRIES[country]}
    columns |= {"item_id": rng.integers(40, size=shape) * candidates + np.arange(candidates)}
    columns |= {"position": np.where(position <= places, position, np.nan)}
    columns |= {"x_price": price, "x_length": length, "old": old, "new": new}
    for name, earned in _metrics(rng, chance, price, np.sin(length) / position).items():
        columns[name] = earned * (position <= places)
    return pd.DataFrame({name: np.broadcast_to(c, shape).ravel() for name, c in columns.items()})


def read(world, source, metrics=METRICS, stream=False, **changes):
    if world is shop:
        stated = {"features": "x_*", "logging_score": "old", "temperature": 1.0} | changes
        return recsim_ope.read_impressions(source, reward=metrics, stream=stream, **stated)
    reader = recsim_ope.stream_logs if stream else recsim_ope.read_logs
    return reader(source, reward=metrics, **{"state": "x_*"} | changes)


def target(world):
    return "new" if world is shop else "new_*"


@functools.cache
def truth(world, acting="new", size=200_000, **settings):
    """A row for each country and for "all", and a column for each metric."""
    frame = world(size, 10**6, acting, **settings)
    key = frame.get("episode", frame.get("request_id", frame.index))
    returns = frame.groupby([key, "country"])[METRICS].sum()
    return pd.concat([returns.groupby("country").mean(), returns.mean().to_frame("all").T])
