"""Impression logs with known values, under many kinds of users, rankers and logging.

`SHARED` are the project's first five tasks. `TUNING` were also in view while the estimators were
designed, and `HELD_OUT` were not.
"""

import dataclasses
import functools

import numpy as np
import pandas as pd
import scipy.special

TARGETS = "worse", "tweak", "better", "best"
_DIMENSIONS, _SEEN = 8, 6


def _drawn(chance, rng):
    return chance if rng is None else 1.0 * (rng.random(chance.shape) < chance)


def _places(appeal):
    return np.arange(1, appeal.shape[1] + 1)


def by_position(appeal, topic, rng=None):
    """Lower places are looked at less, whatever stands above them."""
    return _drawn(appeal / _places(appeal) ** 0.8, rng)


def cascade(appeal, topic, rng=None):
    """Users read downwards, and mostly leave after a click."""
    looking, clicks = np.ones(len(appeal)), []
    for column in appeal.T:
        clicks.append(looking * _drawn(column, rng))
        looking = _drawn(0.93 * (looking - 0.8 * clicks[-1]), rng)
    return np.stack(clicks, 1)


def crowding(appeal, topic, rng=None):
    """Each item of the same topic above an item halves its appeal."""
    above = np.tril(topic[:, :, None] == topic[:, None, :], -1).sum(2)
    return by_position(appeal * 0.5**above, topic, rng)


def rivalry(appeal, topic, rng=None):
    """One choice among all the items, or none: each competes with those below it too."""
    odds = appeal / (1 - appeal) / _places(appeal) ** 0.5
    chance = odds / (1 + odds.sum(1, keepdims=True))
    if rng is None:
        return chance
    return 1.0 * np.diff(chance.cumsum(1) > rng.random((len(chance), 1)), prepend=False)


def trust(appeal, topic, rng=None):
    """The top items are clicked on trust, whatever they are."""
    mistaken = 0.3 / _places(appeal) ** 2
    return by_position(appeal + mistaken * (1 - appeal) * (appeal > 0), topic, rng)


def grid(appeal, topic, rng=None):
    """Rows of three, in which the middle draws the eye, and a strong neighbour takes it away."""
    row, column = divmod(_places(appeal) - 1, 3)
    beside = np.pad(appeal, [(0, 0), (1, 1)])
    shadow = 1 - 0.5 * np.maximum(beside[:, :-2] * (column > 0), beside[:, 2:] * (column < 2))
    return _drawn(appeal * shadow * 0.6**row * np.where(column == 1, 1, 0.7), rng)


def impatience(appeal, topic, rng=None):
    """Users read on only while what they see is good."""
    stays = (0.55 + 1.2 * appeal).clip(max=1)
    looking = np.c_[np.ones(len(appeal)), _drawn(stays, rng).cumprod(1)[:, :-1]]
    return looking * _drawn(appeal, rng)


def spending(appeal, topic, rng=None):
    """A click earns a skewed amount, which is larger for some topics."""
    amount = (1 + topic) * (1 if rng is None else rng.lognormal(-0.32, 0.8, topic.shape))
    return by_position(appeal, topic, rng) * amount


def variety(appeal, topic, rng=None):
    """The more topics a slate has, the more it is read."""
    topics = ((topic[..., None] == np.arange(4)) & (appeal[..., None] > 0)).any(1).sum(1)
    return by_position(appeal * (0.4 + 0.15 * topics[:, None]), topic, rng)


def indifference(appeal, topic, rng=None):
    """Users click by position alone."""
    return by_position(0.2 * (appeal > 0), topic, rng)


@dataclasses.dataclass(frozen=True)
class World:
    """`told` is what the reader is given of the logging policy: its "score", "temperature" too,
    its "pscore", or "nothing".
    """

    behaviour: object
    seed: int
    requests: int = 20_000
    catalogue: int = 5_000
    candidates: tuple = (8, 24)
    shown: tuple = (3, 8)
    temperature: float = 1.0
    base_rate: float = -2.0
    told: str = "temperature"
    has_probabilities: bool = False  # Whether the targets' scores are, and not logits.

    @functools.cached_property
    def _fixed(self):
        rng = np.random.default_rng(self.seed)
        vectors = rng.normal(size=(self.catalogue, _DIMENSIONS))
        quality = 0.5 * rng.normal(size=self.catalogue)
        shape = _DIMENSIONS, _DIMENSIONS
        errors = {name: rng.normal(size=shape) / _DIMENSIONS for name in ("old", *TARGETS)}
        return vectors, quality, errors

    @functools.cached_property
    def _topics(self):
        return self._fixed[0][:, :4].argmax(1)

    def _draw(self, requests, rng):
        """[requests, candidates] arrays. Users come back, and each has a hidden eagerness."""
        (vectors, quality, errors), users, most = self._fixed, requests // 5, self.candidates[1]
        activity = rng.lognormal(size=users)
        user = rng.choice(users, requests, p=activity / activity.sum())
        taste = rng.normal(size=(users, _DIMENSIONS))[user]
        eagerness = 0.7 * rng.normal(size=users)[user]
        # Popular items are retrieved more often. Adding the column keeps them distinct.
        item = np.sort((rng.random((requests, most)) ** 3 * (self.catalogue - most)).astype(int), 1)
        item = rng.permuted(item + np.arange(most), axis=1)
        valid, shown = (
            np.arange(high) < rng.integers(low, high + 1, (requests, 1))
            for low, high in (self.candidates, self.shown)
        )
        seen = vectors[item]
        fit = 0.3 * np.vecdot(taste[:, None], seen) + quality[item] + 0.4 * np.sin(2 * seen[..., 0])
        noise = {name: np.vecdot((taste @ error)[:, None], seen) for name, error in errors.items()}
        old = 0.6 * fit + noise["old"]
        scores = {
            "old": old,
            "worse": 0.2 * fit + noise["worse"],
            "tweak": old + 0.3 * noise["tweak"],
            "better": fit + 0.8 * noise["better"],
            "best": fit + 0.25 * noise["best"],
        }
        appeal = scipy.special.expit(self.base_rate + fit + eagerness[:, None])
        names = "user", "taste", "item", "valid", "shown", "scores", "appeal"
        return dict(zip(names, (user, taste, item, valid, shown, scores, appeal), strict=True))

    def _show(self, drawn, score, rng=None):
        """The order that `score` gives, and its rewards: drawn with `rng`, or else expected."""
        order = np.argsort(-np.where(drawn["valid"], score, -np.inf), 1)[:, : self.shown[1]]
        appeal, item = (np.take_along_axis(drawn[name], order, 1) for name in ("appeal", "item"))
        return order, self.behaviour(appeal * drawn["shown"], self._topics[item], rng)

    def _logging_scores(self, drawn, rng):
        return drawn["scores"]["old"] + self.temperature * rng.gumbel(size=drawn["item"].shape)

    @functools.cached_property
    def truth(self):
        """Reward a request, under each target and the logging policy."""
        rng, values = np.random.default_rng(10**6), []
        for _ in range(20):
            drawn = self._draw(20_000, rng)
            scores = [*map(drawn["scores"].get, TARGETS), self._logging_scores(drawn, rng)]
            values.append([self._show(drawn, score)[1].sum(1).mean() for score in scores])
        return dict(zip((*TARGETS, "logging"), np.mean(values, 0).tolist(), strict=True))

    def impressions(self, seed):
        rng = np.random.default_rng([self.seed, seed])
        drawn = self._draw(self.requests, rng)
        order, earned = self._show(drawn, self._logging_scores(drawn, rng), rng)
        position, reward = np.full((2, *drawn["item"].shape), np.nan)
        for column, values in ((position, _places(order)), (reward, earned)):
            np.put_along_axis(column, order, np.where(drawn["shown"], values, np.nan), 1)
        cells = np.nonzero(drawn["valid"])
        table = self._table(drawn)
        table.insert(3, "position", position[cells])
        if self.told == "pscore":
            table["pscore"] = self._pscores(drawn, order, rng)[cells]
        return table.assign(reward=reward[cells])

    def value(self, ranker, requests):
        """Reward a request, under a function of a table; or with None, under the true appeal."""
        drawn = self._draw(requests, np.random.default_rng(10**6))
        score = drawn["appeal"].copy()
        if ranker:
            score[drawn["valid"]] = ranker(self._table(drawn))
        return self._show(drawn, score)[1].sum(1).mean()

    def ceiling(self, requests):
        """`value`, of a regression of the true logit on all that the logs show, without noise."""
        vectors, quality, _ = self._fixed

        def terms(rows):
            seen, taste = vectors[rows.item_id, :_SEEN], rows.filter(like="taste_").to_numpy()
            products = (taste[:, :, None] * seen[:, None]).reshape(len(rows), -1)
            return np.c_[products, quality[rows.item_id], np.sin(2 * seen[:, 0]), rows.old]

        drawn = self._draw(20_000, np.random.default_rng(0))
        logits = scipy.special.logit(drawn["appeal"][drawn["valid"]])
        head = np.linalg.lstsq(terms(self._table(drawn)), logits - logits.mean())[0]
        return self.value(lambda rows: terms(rows) @ head, requests)

    def _table(self, drawn):
        """What is known of each candidate before it is ranked."""
        request, _ = cells = np.nonzero(drawn["valid"])
        columns = {"request_id": request, "user_id": drawn["user"][request]}
        columns |= {"item_id": drawn["item"][cells]}
        columns |= {f"taste_{d}": drawn["taste"][request, d].astype("f4") for d in range(_SEEN)}
        for name, score in drawn["scores"].items():
            is_squashed = self.has_probabilities and name != "old"
            columns[name] = scipy.special.expit(score[cells] - 3) if is_squashed else score[cells]
        return pd.DataFrame(columns)

    def _pscores(self, drawn, order, rng, draws=400):
        """As a service would find them: by drawing again, and counting the logged draw in."""
        again = (self._show(drawn, self._logging_scores(drawn, rng))[0] for _ in range(draws))
        pscore = np.ones(drawn["item"].shape)
        np.put_along_axis(pscore, order, (1 + sum(o == order for o in again)) / (1 + draws), 1)
        return pscore

    def arguments(self):
        """For `read_impressions`."""
        items = pd.DataFrame(self._fixed[0][:, :_SEEN].astype("f4")).add_prefix("vector_")
        topic = np.array(["news", "sport", "music", "food"])[self._topics]
        logging = {
            "temperature": {"logging_score": "old", "temperature": self.temperature},
            "score": {"logging_score": "old"},
            "pscore": {"pscore": "pscore"},
            "nothing": {},
        }
        items = items.assign(item_id=np.arange(self.catalogue), topic=topic)
        return {"features": "taste_*", "items": items} | logging[self.told]


SHARED = {
    "feed": World(by_position, 1),
    "search": World(cascade, 2, temperature=0.5, base_rate=-1.3),
    "carousel": World(crowding, 3),
    "banner": World(by_position, 4, catalogue=50_000, candidates=(20, 100), shown=(1, 1)),
    "sorted": World(by_position, 5, temperature=0.0),
}
TUNING = {
    "rivals": World(rivalry, 6),
    "trust": World(trust, 7, told="score", has_probabilities=True),
    "feed, fitted": World(by_position, 8, told="nothing", catalogue=300),
}
HELD_OUT = {
    "grid": World(grid, 11, candidates=(12, 40), shown=(6, 9), told="score"),
    "impatience": World(impatience, 12, temperature=0.7, has_probabilities=True),
    "spending": World(spending, 13, catalogue=500, base_rate=-1.5),
    "variety": World(variety, 14, shown=(4, 6), base_rate=-1.5),
    "search, pscore": World(cascade, 15, told="pscore", candidates=(6, 12), shown=(2, 5)),
    "carousel, sorted": World(crowding, 16, temperature=0.0, base_rate=-1.5),
    "rivals, few": World(rivalry, 17, candidates=(6, 10), shown=(4, 4), base_rate=-1.0),
}
WORLDS = SHARED | TUNING | HELD_OUT
