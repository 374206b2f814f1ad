"""SlateQ's loss (Ie et al. 2019, arXiv 1905.12767), for values and for their distributions."""

import tensorflow as tf

from recsim_ope import ops
from recsim_ope.ops.choice import click_probabilities
from recsim_ope.slate.agents.network import QNetwork, with_no_click
from recsim_ope.slate.agents.replay import Transitions


def targets(network: QNetwork, batch: Transitions) -> tf.Tensor:
    """[batch, atoms] what the logged outcome's value, or its distribution, should be."""
    outputs = network.call(batch.next_user, with_no_click(batch.next_docs), batch.next_history)
    q, no_click = network.means(outputs)
    onward = batch.discount * (1 - tf.cast(batch.terminal, tf.float32))
    if len(network.atoms) > 1:
        supports = batch.reward[:, None] + onward[:, None] * network.atoms
        weights = _next_distribution(network, batch, tf.nn.softmax(outputs), q)
        return ops.project_distribution(supports, weights, network.atoms)
    # The ops take no click to be worth 0, so they are given each click's gain over it.
    gain = network.config.compute_target_fn(
        batch.reward,
        batch.discount,
        batch.next_slate,
        q,
        network.states(batch.next_user, batch.next_docs),
        batch.terminal,
        score_fn=network.config.score_fn,
    )
    return (gain + onward * no_click)[:, None]


def _next_distribution(
    network: QNetwork, batch: Transitions, distributions: tf.Tensor, q: tf.Tensor
) -> tf.Tensor:
    """[batch, atoms] the next slate's outcomes, mixed by their probabilities."""
    scores = network.scores(batch.next_user, batch.next_docs)
    slate = network.best_slate(scores, q)
    clicks = click_probabilities(tf.gather(scores[0], slate, batch_dims=1), scores[1])[..., None]
    no_click = distributions[:, -1]
    if not network.config.learn_no_click:
        no_click = ops.project_distribution(tf.zeros_like(no_click), no_click, network.atoms)
    shown = tf.gather(distributions, slate, batch_dims=1)
    return no_click + tf.reduce_sum(clicks * (shown - no_click[:, None]), 1)


def loss(network: QNetwork, batch: Transitions, wanted: tf.Tensor) -> tf.Tensor:
    """The mean squared error or cross-entropy, over the outcomes whose value is learned."""
    outputs = network.call(batch.user, batch.outcome[:, None], batch.history)[:, 0]
    errors = (
        tf.square(outputs - wanted)[:, 0]
        if len(network.atoms) == 1
        else -tf.reduce_sum(wanted * tf.nn.log_softmax(outputs), 1)
    )
    counts = (
        batch.shown if network.config.learn_no_click else batch.shown * (1 - batch.outcome[:, -1])
    )
    return tf.reduce_sum(counts * errors) / tf.maximum(tf.reduce_sum(counts), 1)
