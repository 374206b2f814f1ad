"""Each family of weights against every slate of a small request, enumerated."""

import itertools

import numpy as np
import pytest

from recsim_ope.estimators.rankings import ratios
from recsim_ope.policies.plackett_luce import PlackettLuce

PLACES = 3
CURVE = np.array([1.0, 0.6, 0.25])


def chance(scores, temperature, slate):
    left, total = list(range(len(scores))), 1.0
    for item in slate:
        gaps = scores[left] - scores[left].max()
        odds = np.exp(gaps / temperature) if temperature else 1.0 * (gaps == 0)
        total *= odds[left.index(item)] / odds.sum()
        left.remove(item)
    return total


def every_slate(count, places=PLACES):
    return np.array([*itertools.permutations(range(count), places)])


@pytest.mark.parametrize("temperature", [0, 0.02, 0.3, 1, 50])
@pytest.mark.parametrize(("count", "places"), [(2, 2), (5, 1), (6, 3), (7, 7)])
def test_marginals_match_enumeration(temperature, count, places):
    scores = np.random.default_rng(count).normal(size=count).round(0 if not temperature else 9)
    expected = np.zeros((count, places))
    for slate in every_slate(count, places):
        expected[slate, np.arange(places)] += chance(scores, temperature, slate)
    padded = PlackettLuce(np.r_[scores, -np.inf, -np.inf][None], temperature)
    found = padded.marginals(count, places)[0]
    np.testing.assert_allclose(found, expected, atol=2e-5)
    np.testing.assert_allclose(found[expected > 1e-5], expected[expected > 1e-5], rtol=2e-3)


def test_marginals_of_many_candidates_match_draws():
    rng = np.random.default_rng(0)
    policy = PlackettLuce(2 * rng.normal(size=(1, 200)), 1.0)
    drawn = policy.sample(rng.gumbel(size=(20_000, 1, 200)), 30)[:, 0]
    found = policy.marginals(200, 30)[0]
    np.testing.assert_allclose(found.sum(0), 1, atol=1e-4)
    np.testing.assert_allclose(found, (drawn == np.arange(200)[:, None, None]).mean(1), atol=0.012)


def rewards(kind, slates):
    """[slates, places] means, which obey that family's assumption and no stronger one."""
    rng = np.random.default_rng(1)
    merit, by_place, pairs = rng.random(6), rng.random((6, PLACES)), rng.random((6, 6))
    between = pairs[slates[:, :, None], slates[:, None]]
    return {
        "position_based": merit[slates] * CURVE,
        "item_position": by_place[slates, np.arange(PLACES)],
        "prefix": np.tril(between).prod(2, where=np.tri(PLACES, dtype=bool)),
        # Each place earns for the next one's item, so only the total is a sum of such terms.
        "pseudo_inverse": np.roll(by_place[slates, np.arange(PLACES)], 1, 1),
        "whole_slate": between.prod(2),
    }[kind]


def weighed(family, count, logging_scores, temperature):
    """Every slate, its chances under the two policies, and the family's weights if it is logged."""
    slates, scores = every_slate(count), np.array([0.3, -1, 1.2, 0.3, 2, 0])[:count]
    rest = [[item for item in range(count) if item not in slate] for slate in slates]
    order, exposure = np.c_[slates, np.array(rest, int)], np.tile(CURVE, (len(slates), 1))
    policies = (scores, temperature), (logging_scores[:count], 1.0)
    chances = [ratios.Chances(PlackettLuce(s[order], t), exposure) for s, t in policies]
    target, logging = (np.array([chance(s, t, slate) for slate in slates]) for s, t in policies)
    return slates, target, logging, family.weights(*chances)


SKEWED = np.array([1, 0.5, -0.5, 0, -1, 0.2])


@pytest.mark.parametrize("family", ratios.FAMILIES, ids=lambda family: family.label)
@pytest.mark.parametrize("temperature", [0, 0.7])
@pytest.mark.parametrize("count", [3, 6])
@pytest.mark.parametrize("logging_scores", [SKEWED, np.zeros(6)], ids=["skewed", "uniform"])
def test_each_is_unbiased_under_its_assumption(family, temperature, count, logging_scores):
    slates, target, logging, weights = weighed(family, count, logging_scores, temperature)
    mean = rewards(family.weights.__name__, slates)
    assert logging @ (weights * mean).sum(1) == pytest.approx(target @ mean.sum(1), rel=2e-4)

    # The doubly robust form needs the assumption only of the model's errors.
    truth = rewards("whole_slate", slates)
    model = truth - mean
    robust = target @ model.sum(1) + logging @ (weights * (truth - model)).sum(1)
    assert robust == pytest.approx(target @ truth.sum(1), abs=5e-4)


@pytest.mark.parametrize("family", ratios.FAMILIES[1:], ids=lambda family: family.label)
def test_each_is_biased_without_it(family):
    slates, target, logging, weights = weighed(family, 5, SKEWED, 0.3)
    mean = rewards("whole_slate", slates)
    assert logging @ (weights * mean).sum(1) != pytest.approx(target @ mean.sum(1), rel=0.01)


def test_cascade_dr_is_the_papers_recursion():
    slates, target, _, weights = weighed(ratios.FAMILIES[1], 6, SKEWED, 0.7)
    model, reward = rewards("prefix", slates), rewards("whole_slate", slates)

    def value_after(prefix, start):
        alike = (slates[:, : len(prefix)] == prefix).all(1)
        return np.average(model[alike, start:].sum(1), weights=target[alike])

    for row in (0, 17, 101):
        before = np.r_[1, weights[row]]
        recursion = sum(
            weights[row, k] * (reward[row, k] - value_after(slates[row, : k + 1], k))
            + before[k] * value_after(slates[row, :k], k)
            for k in range(PLACES)
        )
        ours = target @ model.sum(1) + weights[row] @ (reward - model)[row]
        assert ours == pytest.approx(recursion)
