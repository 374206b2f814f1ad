"""The Keras networks that `evaluate` trains: one for values, and one for propensities."""

import functools

import numpy as np
import tensorflow as tf

from recsim_ope.networks.training import Trainable, one_of_each_shape

_UNITS, _RANK = 64, 32


class ValueNetwork(Trainable):
    """Predicts rewards and other outcomes from products of a state's and an action's embeddings.

    A category in the state is one-hot, so the first layer's rows are its embeddings. A continuous
    action also goes in with the state.
    """

    def __init__(self, inputs: int, actions: int, outcomes: int, metrics: int) -> None:
        super().__init__()
        self.size = _UNITS + _RANK + metrics
        self.first = self.dense(inputs, _UNITS, "silu")
        self.second = self.dense(_UNITS, _UNITS, "silu")
        self.state_embedding = self.dense(inputs + _UNITS, _RANK + metrics)
        self.action_embedding = self.add_weight((actions, _RANK), "zeros", name="embedding")
        self.outcomes = self.dense(_UNITS + _RANK, outcomes)
        self.tilts = [self.add_weight((_RANK,), "zeros", name="tilt") for _ in range(metrics - 1)]
        self.built = True

    def embed(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The hidden layer; and the state's embedding, which ends in a logit of each reward."""
        hidden = self.second.call(self.first.call(inputs))
        return hidden, self.state_embedding.call(tf.concat([inputs, hidden], 1))

    def of_continuous(
        self, inputs: tf.Tensor, action: tf.Tensor, level: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """The hidden layer, the products of the two embeddings, and the rewards from 0 to 1."""
        hidden, embedding = self.embed(inputs)
        products, logit = self._products(embedding, action)
        return hidden, products, tf.sigmoid(logit + level)

    def of_states(self, inputs: tf.Tensor, level: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The hidden layer, the state's embedding, and [rows, metrics, actions] rewards."""
        hidden, embedding = self.embed(inputs)
        logits = [
            tf.matmul(embedding[:, :_RANK] * mix, self.action_embedding, transpose_b=True)
            for mix in self._mixes()
        ]
        rewards = tf.sigmoid(tf.stack(logits, 1) + (embedding[:, _RANK:] + level)[..., None])
        return hidden, embedding[:, :_RANK], rewards

    def action_vectors(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.action_embedding)

    def _products(self, embedding: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        products = embedding[:, :_RANK] * tf.matmul(action, self.action_embedding)
        sums = [tf.reduce_sum(products * mix, 1) for mix in self._mixes()]
        return products, tf.stack(sums, 1) + embedding[:, _RANK:]

    def _mixes(self) -> list[tf.Tensor]:
        """The first metric adds the products up, and each other weights them in its own way."""
        return [1.0, *(1 + tilt for tilt in self.tilts)]

    def loss_of(self, *rows: tf.Tensor) -> tf.Tensor:
        """`reward` holds them on a scale of 0 to 1, their means' logits and their loss weights."""
        inputs, action, reward, outcomes, is_known = rows
        hidden, embedding = self.embed(inputs)
        products, logit = self._products(embedding, action)
        share, level, weight = tf.split(reward, 3, 1)
        of_reward = weight * tf.nn.sigmoid_cross_entropy_with_logits(share, logit + level)
        misses = self.outcomes.call(tf.concat([hidden, products], 1)) - outcomes
        return tf.reduce_mean(tf.reduce_sum(of_reward, 1)) + tf.reduce_mean(is_known * misses**2)


class PropensityNetwork(Trainable):
    """The logging policy: linear in the state, or with hidden layers beside that.

    A discrete one is a softmax, mixed with exploration that ignores the state. A continuous one is
    normal.
    """

    def __init__(self, inputs: int, actions: int, is_discrete: bool, is_deep: bool) -> None:
        super().__init__()
        self._is_discrete = is_discrete
        self.hidden = [self.dense(n, _UNITS, "silu") for n in (inputs, _UNITS) if is_deep]
        outputs = actions if is_discrete else 2 * actions
        self.head = self.dense(inputs + _UNITS * is_deep, outputs)
        self.exploration = self.add_weight((actions + 1,), "zeros", name="exploration")
        self.built = True

    def log_likelihood(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        hidden = functools.reduce(lambda rows, layer: layer.call(rows), self.hidden, state)
        outputs = self.head.call(tf.concat([state, hidden], 1) if self.hidden else state)
        if not self._is_discrete:
            mean, log_scale = tf.split(outputs, 2, 1)
            distance = (action - mean) * tf.exp(-log_scale)
            return -tf.reduce_sum(distance**2 / 2 + log_scale + np.log(2 * np.pi) / 2, 1)
        # The lone logit is scaled up, to learn as fast as the many weights beside it.
        share, usual = tf.sigmoid(5 * self.exploration[0] - 2), tf.nn.softmax(self.exploration[1:])
        probabilities = (1 - share) * tf.nn.softmax(outputs) + share * usual
        return tf.math.log(tf.reduce_sum(probabilities * action, 1) + 1e-12)

    def loss_of(self, *rows: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_mean(self.log_likelihood(*rows))


value_network = one_of_each_shape(ValueNetwork)
propensity_network = one_of_each_shape(PropensityNetwork)
