"""Logs sessions in SARDINE (Deffayet et al. 2023), and finds three rankers' values by rollouts.

.venv-peers/bin/python -m benchmarks.sardine_peer DIRECTORY

`benchmarks.sessions` calls this, and then runs `evaluate` on the files.
"""

import json
import pathlib
import sys

import gymnasium
import numpy as np
import pandas as pd
import sardine  # noqa: F401 (registers the environments)

ENVIRONMENTS = "SlateRerank-Static", "SlateRerank-Bored", "SlateTopK-Bored", "SlateTopK-BoredInf"
TARGETS = "greedy", "varied", "blind"
_SESSIONS, _CANDIDATES, _STEPS, _TEMPERATURE = 2_000, 30, 20, 0.3


def _sessions(environment, ranker, seed):
    """Each step's session, number, state, candidates, scores, slate and clicks."""
    rng = np.random.default_rng(seed)
    environment.reset(seed=seed)
    for session in range(_SESSIONS):
        (_, info), step, is_over = environment.reset(), 0, False
        while not is_over:
            state = info["user_state"]
            taste, recent, _ = np.split(state, 3)
            items = rng.permutation(environment.num_items)[:_CANDIDATES]
            relevance = environment.item_embedd[items] @ taste
            scores = {"greedy": relevance, "old": relevance}
            scores["varied"] = relevance - recent[environment.item_comp[items]]
            scores["blind"] = environment.item_embedd[items, 0]
            # A little noise, so that the logs' scores have no ties.
            scores = {name: s + 1e-3 * rng.random(len(items)) for name, s in scores.items()}
            noise = _TEMPERATURE * rng.gumbel(size=len(items)) * (ranker == "old")
            slate = np.argsort(-scores[ranker] - noise)[: environment.slate_size]
            _, _, is_over, _, info = environment.step(items[slate])
            yield session, step, state, items, scores, slate, info["clicks"]
            step += 1


def _table(steps):
    session, step, state, items, scores, slate, clicks = map(np.array, zip(*steps, strict=True))
    position, click = np.full((2, *items.shape), np.nan)
    np.put_along_axis(position, slate, np.arange(slate.shape[1]), 1)
    np.put_along_axis(click, slate, clicks, 1)
    request = np.arange(len(items)).repeat(items.shape[1])
    columns = {"request_id": request, "session": session[request], "step": step[request]}
    columns |= {"item_id": items.ravel(), "position": position.ravel(), "reward": click.ravel()}
    columns |= {name: np.ravel([found[name] for found in scores]) for name in scores[0]}
    return pd.DataFrame(state[request]).add_prefix("state_").assign(**columns)


def main() -> None:
    for name in ENVIRONMENTS:
        environment = gymnasium.make(f"sardine/{name}-v0", episode_length=_STEPS).unwrapped
        path = pathlib.Path(sys.argv[1], name)
        _table(_sessions(environment, "old", 0)).to_parquet(f"{path}.parquet")
        items = pd.DataFrame(environment.item_embedd).add_prefix("vector_")
        items = items.assign(item_id=items.index, topic=[f"t{n}" for n in environment.item_comp])
        items.to_parquet(f"{path}.items.parquet")
        truth = {}
        for target in TARGETS:
            steps = [(found[0], found[-1].sum()) for found in _sessions(environment, target, 1)]
            returns = np.bincount(*zip(*steps, strict=True))
            truth[target] = returns.mean(), returns.std() / _SESSIONS**0.5
        pathlib.Path(f"{path}.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    main()
