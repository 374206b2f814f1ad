"""Slate policies: functions from `user` [B, d] and `docs` [B, N, d] to [B, K] positions."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from recsim_ope.errors import InputError
from recsim_ope.policies import learned
from recsim_ope.policies.saved_models import SavedModel, fitting, is_saved_model

type Policy = Callable[[np.ndarray, np.ndarray], Any]
# Gives checked slates, and where it is known, each shown document's chance of being in them.
type LoggingPolicy = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]
NAMES = "random", "myopic"


def random_slates(shape: tuple[int, ...], size: int, rng: np.random.Generator) -> np.ndarray:
    """[rows, size] distinct positions, in random order, for a shape of (rows, candidates)."""
    return _first(rng.random(shape, np.float32), size)


def _first(keys: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(keys, 1, kind="stable")[:, :count].astype(np.int32)


def is_named(policy: Any, name: str) -> bool:
    return isinstance(policy, str) and policy == name


def check_name(policy: Any, role: str) -> None:
    """Refuses what cannot be a policy, without loading anything."""
    if isinstance(policy, str | os.PathLike):
        if policy in NAMES or is_saved_model(policy):
            return
    elif callable(policy):
        return
    raise InputError(
        f"{role} must be random, myopic, a SavedModel's directory or, in Python, a function of "
        f"user and docs, but is {str(policy)[:80]!r}."
    )


def resolve(policy: Any, slate_size: int, role: str, rng: np.random.Generator) -> LoggingPolicy:
    """For a policy in any form that `check_name` allows."""
    own = learned.opened(policy, learned.LearnedSlates, role)
    check_name(own or policy, role)

    def at_random(user: np.ndarray, docs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slates = random_slates(docs.shape[:2], slate_size, rng)
        return slates, np.full(slates.shape, slate_size / docs.shape[1])

    if is_named(policy, "random"):
        return at_random
    choose = of_any_size(own or policy, role)

    def act(user: np.ndarray, docs: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        best = choose(user, docs, slate_size)
        if not own:
            # A function may be random, with chances that only it knows.
            return best, None if callable(policy) else np.ones(best.shape)
        others, if_random = at_random(user, docs)
        slates = np.where(rng.random((len(best), 1)) < own.exploration, others, best)
        return slates, own.chance((slates[:, :, None] == best[:, None]).any(2), if_random)

    return act


def of_any_size(policy: Any, role: str) -> Callable[[np.ndarray, np.ndarray, int], np.ndarray]:
    """The same for a policy that is not random. It is told the size too, and may rank further."""
    if is_named(policy, "myopic"):
        return lambda user, docs, size: _first(-_interests(user, docs, role), size)
    function = policy if callable(policy) else _served(os.fspath(policy), role)
    return lambda user, docs, size: _checked(function(user, docs), docs.shape, size, role)


def _interests(user: np.ndarray, docs: np.ndarray, role: str) -> np.ndarray:
    if user.shape[1] != docs.shape[2]:
        raise InputError(
            f"{role} is myopic, which ranks by the dot product of user and document, but they have "
            f"{user.shape[1]} and {docs.shape[2]} features."
        )
    return (docs @ user[:, :, None])[..., 0]


def _served(path: str, role: str) -> Policy:
    model = SavedModel(path, role)
    if set(model.inputs) != {"user", "docs"} or "slate" not in model.outputs:
        raise InputError(
            f"{role} must map user and docs to slate, but {path} maps {list(model.inputs)} to "
            f"{model.outputs}."
        )

    def policy(user: np.ndarray, docs: np.ndarray) -> Any:
        return model(fitting({"user": user, "docs": docs}, model.inputs, role))["slate"]

    return policy


def _checked(answer: Any, shape: tuple[int, ...], size: int, role: str) -> np.ndarray:
    slates, (rows, candidates, _) = np.asarray(answer), shape
    slates = slates[:, :size] if slates.ndim == 2 else slates
    if slates.shape != (rows, size) or slates.dtype.kind not in "iu":
        raise InputError(
            f"{role} must give integer slates of shape {(rows, size)}, but gave {slates.dtype} "
            f"of shape {slates.shape}."
        )
    if not (valid := are_slates(slates, candidates)).all():
        raise InputError(
            f"{role} must give different positions from 0 to {candidates - 1}, but gave "
            f"{slates[valid.argmin()].tolist()}."
        )
    return slates.astype(np.int32, copy=False)


def are_slates(slates: np.ndarray, candidates: int) -> np.ndarray:
    """[rows] whether each holds different whole positions among the candidates."""
    ordered = np.sort(slates, 1)
    distinct = (ordered[:, 1:] != ordered[:, :-1]).all(1)
    return distinct & (ordered[:, 0] >= 0) & (ordered[:, -1] < candidates) & ~(slates % 1).any(1)
