"""Target policies in every form. Loads without TensorFlow."""

from recsim_ope.policies.constant import Always
from recsim_ope.policies.logged_probability import LoggedProbability
from recsim_ope.policies.model import Model
from recsim_ope.policies.scores import Scores

__all__ = ["Always", "LoggedProbability", "Model", "Scores"]
