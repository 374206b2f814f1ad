"""How often one of 20 policies is called better, when no action matters.

python -m benchmarks.false_findings [DRAWS]
"""

import sys

import numpy as np

import recsim_ope
from benchmarks.honesty_cases import one_step, sigmoid, softmax
from benchmarks.timing import print_row


def main(draws: str = "200", rows: int = 3_000, actions: int = 4, policies: int = 20) -> None:
    found = []
    for seed in range(int(draws)):
        rng = np.random.default_rng(seed)
        state = rng.normal(size=(rows, 3))
        logging, *targets = softmax(state @ rng.normal(size=(1 + policies, 3, actions)) / 2)
        chance = np.repeat(sigmoid(state[:, :1] - 1), actions, 1)
        logs = recsim_ope.Logs(**one_step(rng, state, chance, logging, logging).logs)
        results = recsim_ope.evaluate(logs, {str(i): t for i, t in enumerate(targets)}).values()
        is_better = any(result.conclusion == "better" for result in results)
        found.append([is_better, any(result.lift_interval[0] > 0 for result in results)])
    print_row(["draws", "some policy is called better", "some lift's 95% interval is above 0"])
    print_row([draws, *map(int, np.sum(found, 0))])


if __name__ == "__main__":
    main(*sys.argv[1:2])
