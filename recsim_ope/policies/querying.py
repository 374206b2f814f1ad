"""Asks every target what it would do, on every chunk of the logs."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recsim_ope.data.catalogue import Lookup
from recsim_ope.data.logs import Logs
from recsim_ope.data.queried import ActionDistribution, Queried
from recsim_ope.data.streams import mapped
from recsim_ope.data.trajectories import Source
from recsim_ope.errors import InputError
from recsim_ope.policies import forms
from recsim_ope.policies.logged_probability import LoggedProbability


def query_policies(
    source: Source[Logs], targets: Mapping[str, Any], seed: int
) -> Iterable[Queried[Logs]]:
    """`targets` has each policy under the words that errors should use for it."""
    policies = [forms.as_policy(target, source, role, seed) for role, target in targets.items()]

    def query(logs: Logs) -> Queried[Logs]:
        actions = logs.facts.actions
        logged = ActionDistribution(logs.action if actions is None else logs.action_codes, actions)
        answers = [policy.distribution(logs) for policy in policies]
        for role, answer in zip(targets, answers, strict=True):
            _check_available(answer, logs, role)
        return Queried(logs, logged, logs.pscore, answers)

    return mapped(query, source.chunks)


def query_logged_probabilities(
    source: Source[Logs], targets: Mapping[str, LoggedProbability]
) -> Iterable[Queried[Logs]]:
    """Nothing is known of what these would do instead, so all actions are shown as one."""
    if not source.facts.has_pscore:
        raise InputError(
            f"{next(iter(targets))} is a LoggedProbability, which needs a pscore in every row, "
            "since no model could make up for a fitted one. Give every action's probability."
        )

    def query(logs: Logs) -> Queried[Logs]:
        acted = functools.partial(ActionDistribution, np.zeros(len(logs), int), np.zeros(1, int))
        answers = [acted(target.on(logs, role)) for role, target in targets.items()]
        return Queried(logs, acted(), logs.pscore, answers)

    return mapped(query, source.chunks)


def _check_available(answer: ActionDistribution, logs: Logs, role: str) -> None:
    if (offered := logs.available) is None:
        return
    positions = Lookup(np.asarray(answer.labels))(offered.labels)[offered.codes]
    chances = answer.probability(offered.rows, positions[:, None])[:, 0]
    elsewhere = 1 - np.bincount(offered.rows, chances)
    if len(rows := np.flatnonzero(elsewhere > 1e-4)):
        row = rows[0]
        raise InputError(
            f"{role} gives actions that were not available a probability of {elsewhere[row]:.3g}, "
            f"in {logs.table.locate(row) if logs.table else f'row {row}'}. policies.Scores chooses "
            "among the available ones."
        )


def target_actions(source: Source[Logs], queried: Iterable[Queried[Logs]]) -> np.ndarray | None:
    """The discrete actions that the first target knows, in its own order if it has one."""
    if source.facts.actions is None:
        return None

    def union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first if np.array_equal(first, second) else np.union1d(first, second)

    mine = functools.reduce(union, (np.asarray(found.targets[0].labels) for found in queried))
    return functools.reduce(union, (part["all"] for part in source.workers.gather({"all": mine})))
