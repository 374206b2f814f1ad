"""`LoggedProbability`: a policy of which only the chance of the logged action is known."""

import dataclasses
from typing import Any

import numpy as np

from recsim_ope.data.logs import Logs
from recsim_ope.errors import InputError
from recsim_ope.policies import sources


@dataclasses.dataclass(frozen=True)
class LoggedProbability:
    """The target's probability, or density, of each row's logged action.

    Only importance sampling can use so little, so the logs must have a pscore.

    Attributes:
      source: a column's name, an array, or a `Model`, which is also given the action.
    """

    source: Any

    def on(self, logs: Logs, role: str) -> np.ndarray:
        """[rows]"""
        field, *others = sources.fields(self.source, logs, role, sees_action=True)
        if others or np.size(field.at(0)) > 1:
            raise InputError(
                f"{role} must be one probability a row, but has several. With one for every "
                "action, pass them without LoggedProbability."
            )
        chances = field.numbers()
        remedy = "If these are log-probabilities, exponentiate them first."
        field.require(chances >= 0, "not be negative", remedy)
        if logs.facts.actions is not None:
            field.require(chances <= 1 + 1e-6, "be at most 1", "Give probabilities, not ratios.")
        return chances
