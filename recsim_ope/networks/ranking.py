"""The Keras networks for rankings: one of the response to a slate, one of the logging policy.

Inside them the axes are reversed, to [features, candidates, requests]. Steps over a short last
axis take XLA longer to compile, and to run.
"""

import keras
import numpy as np
import tensorflow as tf

from recsim_ope.networks import flat
from recsim_ope.networks.training import Trainable, one_of_each_shape

_UNITS, _RANK, _KIND, _EMBEDDING, _SLATE_UNITS = 24, 16, 4, 6, 16
_EMBEDDING_PRIOR = 0.3  # The standard deviation of each entry.
_CURVE_UNITS, _FIRST_SCALE = 8, 0.2
_FIRST_DECAY, _EASING, _LEAST_DECAY = 30.0, 3.0, 0.02
_LEAST_HIDDEN_DECAY = 10.0
_TRUST_PACE = 0.3  # Where either factor would do, a position changes the look and not the appeal.
type Widths = tuple[int, ...]  # Those of the `Inputs`, and then the number of embeddings.


class Tower(Trainable):
    """Rates each candidate from the rankers' scores, and from features, embeddings and products.

    The part that reads features could learn each user by heart before the rest had learned
    anything. So it starts under a heavy weight decay, which eases while held-out users gain.
    """

    averaged_steps, warm_rounds, trial_rounds, setbacks = 60, 2, 6, 2

    def __init__(self, widths: Widths, outputs: int, ratings: int = 1) -> None:
        """The first outputs, the `ratings`, each start from the sum of the products."""
        super().__init__()
        self._ratings = ratings
        context, items, scores, ids, embeddings = widths
        self._sizes = [_UNITS, _RANK, outputs]
        self.curve = self.dense(scores, _CURVE_UNITS, "silu")
        self.of_scores = self.dense(scores + _CURVE_UNITS, outputs)
        self.embeddings = self.add_weight((embeddings, _EMBEDDING), "zeros", name="embeddings")
        self.of_context = self.dense(context, sum(self._sizes))
        self.item_hidden = self.dense(items + scores + ids * _EMBEDDING, _UNITS)
        self.of_item = self.dense(items + scores + ids * _EMBEDDING, _RANK + outputs)
        self.outputs = self.dense(_UNITS + _RANK, outputs)

    def initial_point(self, rng: np.random.Generator) -> np.ndarray:
        """Small, since a weight that the logs never move still acts on a target's slates."""
        return _FIRST_SCALE * super().initial_point(rng)

    def weight_decay(self, rounds: int) -> np.ndarray:
        eased = max(_FIRST_DECAY / _EASING ** max(rounds - self.warm_rounds, 0), _LEAST_DECAY)
        decays = {id(self.of_context.kernel): eased, id(self.of_item.kernel): eased}
        # Products carry over to items unlike those logged, and a hidden layer does not.
        decays[id(self.item_hidden.kernel)] = max(eased, _LEAST_HIDDEN_DECAY)
        weights = self.trainable_variables
        return np.repeat(
            [decays.get(id(w), _LEAST_DECAY) for w in weights], [flat.size([w]) for w in weights]
        )

    def rate(self, *inputs: tf.Tensor) -> tf.Tensor:
        """[requests, candidates, outputs] from `Inputs`."""
        return tf.transpose(self._rate_reversed(*inputs))

    def _rate_reversed(self, *inputs: tf.Tensor) -> tf.Tensor:
        context, items, scores, ids = inputs
        embedded = tf.gather(self.embeddings, tf.cast(ids, tf.int32))
        described = tf.transpose(tf.concat([items, scores, *tf.unstack(embedded, axis=2)], 2))
        context, scores = tf.transpose(context)[:, None], tf.transpose(scores)
        hidden = _applied(self.item_hidden, described)
        kind, linear = tf.split(_applied(self.of_item, described), self._sizes[1:])
        shift, taste, level = tf.split(_applied(self.of_context, context), self._sizes)
        products = taste * kind
        learned = _applied(self.outputs, tf.nn.silu(hidden + shift), products)
        is_rating = np.arange(self._sizes[2]) < self._ratings
        learned += tf.reduce_sum(products, 0) * is_rating[:, None, None]
        scored = _applied(self.of_scores, scores, _applied(self.curve, scores))
        return scored + linear + level + learned

    def prior(self, requests: tf.Tensor) -> tf.Tensor:
        """The embeddings' negative log density, shared among that many requests."""
        return tf.reduce_sum(self.embeddings**2) / (2 * _EMBEDDING_PRIOR**2 * requests)


class ClickNetwork(Tower):
    """The mean response at each place: the chance of a look, times the item's appeal.

    Both factors depend on the position and on the items above and below. That can express position
    bias, a cascade, trust in the top row, tiring of a topic, and rivalry. Each metric has its own
    two, from layers that all share.
    """

    def __init__(self, widths: Widths, layout: int, positions: int, metrics: int) -> None:
        super().__init__(widths, outputs=metrics + 2 * _KIND, ratings=metrics)
        width = layout + 7 * metrics + 2 * _KIND
        self.by_position = self.add_weight((positions, 2 * metrics), "zeros", name="by_position")
        self.hidden = self.dense(width, _SLATE_UNITS, "silu")
        self.effects = self.dense(width + _SLATE_UNITS, 2 * metrics)
        self.built = True

    def respond(self, *inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[requests, places, metrics] the mean, from 0 to 1, and the item's appeal over the usual.

        After the tower's inputs come the layout, and for each place its position's number, whether
        it is filled, and each metric's logits of the appeal and the look where learning starts.
        """
        *of_items, layout, places = inputs
        metrics = self._ratings
        of_positions = tf.gather(self.by_position, tf.cast(places[..., 0], tf.int32))
        layout, places, of_positions = map(tf.transpose, (layout, places, of_positions))
        _, is_filled, level, seen = tf.split(places, [1, 1, metrics, metrics])
        logit, kind, influence = tf.split(self._rate_reversed(*of_items), [metrics, _KIND, _KIND])
        appeal = tf.sigmoid(logit + level) / tf.sigmoid(level) * is_filled
        # Each sum is set against what ordinary items would give, or it would stand in for position.
        own = tf.concat([appeal, is_filled, influence * is_filled], 0)
        before, after = _around(own)
        above, below, everything = (
            tf.split(sums, [metrics, 1, _KIND]) for sums in (before, after, before + after + own)
        )
        rivals = [_log_ratio(*sums[:2]) for sums in (above, below, everything)]
        neighbours = tf.pad(_log_ratio(appeal, is_filled), [[0, 0], [1, 1], [0, 0]])
        context = tf.concat(
            [
                layout,
                logit,
                *rivals,
                (above[0] - above[1]) / 4,
                neighbours[:, :-2],
                neighbours[:, 2:],
                kind * above[2],
                kind * below[2],
            ],
            0,
        )
        effects = _applied(self.effects, context, _applied(self.hidden, context)) + of_positions
        trust, look = tf.split(effects, 2)
        mean = tf.sigmoid(level + logit + _TRUST_PACE * trust) * tf.sigmoid(seen + look)
        return tf.transpose(mean), tf.transpose(appeal)

    def loss_of(self, *rows: tf.Tensor) -> tf.Tensor:
        """Cross-entropy, which fits the mean of any bounded response (Papke and Wooldridge 1996).

        A row of `weights` has one over each metric's dispersion, and then the number of requests.
        """
        *inputs, response, weights = rows
        (mean, appeal), is_filled = self.respond(*inputs), inputs[-1][..., 1:2]
        fit = response * tf.math.log(mean + 1e-12) + (1 - response) * tf.math.log(1 + 1e-6 - mean)
        of_requests = tf.reduce_sum(fit * is_filled * weights[:, None, :-1], (1, 2))
        # The two factors could trade a constant. This keeps the usual appeal at 1.
        drift = tf.reduce_sum(appeal, (0, 1)) / (tf.reduce_sum(is_filled) + 1e-6) - 1
        return tf.reduce_sum(drift**2) + self.prior(weights[0, -1]) - tf.reduce_mean(of_requests)


def _log_ratio(appeal: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.math.log((1 + appeal) / (1 + count))


def _around(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of [n, places, requests]: sums over the places above each, and over those below."""
    earlier = np.tri(values.shape[1], k=-1, dtype=np.float32)
    return tf.matmul(earlier, values), tf.matmul(earlier.T, values)


def _applied(layer: keras.layers.Dense, *inputs: tf.Tensor) -> tf.Tensor:
    """The layer on those inputs side by side, all with their features first."""
    values = tf.concat(inputs, 0)
    sums = tf.matmul(layer.kernel, tf.reshape(values, [values.shape[0], -1]), transpose_a=True)
    _, candidates, requests = tf.unstack(tf.shape(values))
    outputs = layer.activation(sums + tf.reshape(layer.bias, [-1, 1]))
    return tf.reshape(outputs, [layer.units, candidates, requests])


class RankerNetwork(Tower):
    """The logits of a Plackett-Luce draw."""

    def __init__(self, widths: Widths) -> None:
        super().__init__(widths, outputs=1)
        self.built = True

    def logits(self, *inputs: tf.Tensor) -> tf.Tensor:
        return self.rate(*inputs)[..., 0]

    def loss_of(self, *rows: tf.Tensor) -> tf.Tensor:
        """The shown candidates come first. Each stands for `count` of them, and padding for 0."""
        *inputs, count, is_filled, requests = rows
        logits, places = self.logits(*inputs), is_filled.shape[1]
        is_left = np.tri(logits.shape[1], places, dtype=np.float32).T * count[:, None]
        totals = tf.reduce_logsumexp(logits[:, None] + tf.math.log(is_left + 1e-30), 2)
        surprise = tf.reduce_sum((totals - logits[:, :places]) * is_filled, 1)
        # A request's logits may all shift together. This pins them, so that requests compare.
        level = tf.reduce_sum(logits * count, 1) / tf.reduce_sum(count, 1)
        return tf.reduce_mean(surprise + 0.1 * level**2) + self.prior(requests[0])


class PscoreNetwork(RankerNetwork):
    """The logarithm of the logged pscore, for actions too many to take a softmax over."""

    trial_rounds, setbacks = 12, 5  # A pscore has no noise, so longer training goes on paying.

    def loss_of(self, *rows: tf.Tensor) -> tf.Tensor:
        *inputs, wanted, requests = rows
        return tf.reduce_mean((self.logits(*inputs) - wanted) ** 2) + self.prior(requests[0])


class ChoiceNetwork(Tower):
    """The logits of a choice among the shown items and none, whose own logit is 0."""

    def __init__(self, widths: Widths, places: int) -> None:
        super().__init__(widths, outputs=1)
        self.by_place = self.add_weight((places,), "zeros", name="by_place")
        self.built = True

    def logits(self, *inputs: tf.Tensor) -> tf.Tensor:
        """At an average place, and less the level where learning starts."""
        return self.rate(*inputs)[..., 0]

    def loss_of(self, *rows: tf.Tensor) -> tf.Tensor:
        """A request's `clicks` add up to 1, or to 0."""
        *inputs, is_shown, clicks, level = rows
        of_places = self.by_place - tf.reduce_mean(self.by_place)
        logits = self.logits(*inputs) + of_places + level[:, None]
        offered = tf.pad(logits + tf.math.log(is_shown + 1e-30), [[0, 0], [0, 1]])
        return tf.reduce_mean(tf.reduce_logsumexp(offered, 1) - tf.reduce_sum(clicks * logits, 1))


click_network = one_of_each_shape(ClickNetwork)
ranker_network = one_of_each_shape(RankerNetwork)
choice_network = one_of_each_shape(ChoiceNetwork)
pscore_network = one_of_each_shape(PscoreNetwork)
