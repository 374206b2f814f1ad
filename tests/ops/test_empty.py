"""Empty batches and zero widths. oneDNN's kernels abort the process on some of them."""

import types

import numpy as np
import pytest

from recsim_ope import ops

TARGETS = [name for name in ops.__all__ if name.startswith("compute_target")]
SELECTORS = [name for name in ops.__all__ if name.startswith("select")]


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(("batch", "width"), [(0, 2), (0, 0), (3, 0)])
def test_targets(run, name, batch, width):
    slates, ended = np.tile(np.int32([0, 1]), (batch, 1)), np.zeros(batch, bool)
    arrays = ones(batch), ones() / 2, slates, 4 * ones(batch, 4), ones(batch, 5, width, 1), ended
    # With no features, each document scores 1 and no click 2, so a slate of two is worth 2.
    assert run(lambda *given: getattr(ops, name)(*given), arrays).tolist() == [2.0] * batch


@pytest.mark.parametrize("name", SELECTORS)
def test_selectors(run, name):
    def select(*tensors):
        return getattr(ops, name)(2, *tensors)

    assert run(select, [ones(0), ones(0, 4), ones(0, 4)]).shape[:2] == (0, 2)
    with pytest.raises(ValueError, match="0 candidates"):
        run(select, [ones(3), ones(3, 0), ones(3, 0)])


@pytest.mark.parametrize("is_mnl", [False, True])
@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2), (3, 4, 0), (0, 0, 0)])
def test_scores(run, is_mnl, shape):
    batch, documents, width = shape
    scores, no_click = run(
        lambda *seen: ops.score_documents_tf(*seen, 0.0, is_mnl), [ones(batch, width), ones(*shape)]
    )
    assert (scores.shape, no_click.shape) == ((batch, documents), (batch,))
    each = 1 / (documents + 1) if is_mnl else 1
    np.testing.assert_allclose(scores, each * ones(batch, documents), rtol=1e-6)
    np.testing.assert_allclose(no_click, each * ones(batch), rtol=1e-6)


def test_projection(run):
    atoms = np.arange(4, dtype=np.float32)
    assert run(ops.project_distribution, [ones(0, 4), ones(0, 4), atoms]).shape == (0, 4)


def test_probabilities_and_episodes(run):
    def stats(labels):
        episode = types.SimpleNamespace(train_labels=labels, train_class_ids=labels)
        return ops.compute_episode_stats(episode)

    assert run(ops.compute_probs_tf, [np.zeros((0, 1), np.int32), ones(4), ones()]).shape == (0, 1)
    way, shots, _ = run(stats, [np.zeros(0, np.int32)])
    assert (int(way), shots.tolist()) == (0, [])
