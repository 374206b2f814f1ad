"""Logs: their columns, episodes, summaries, batches and streams. Loads without TensorFlow."""

from recsim_ope.data.converters import from_d3rlpy, from_minari, from_open_bandit, from_scope_rl
from recsim_ope.data.example import example_logs
from recsim_ope.data.example_shop import example_rankings
from recsim_ope.data.logs import Logs
from recsim_ope.data.reading import read_logs
from recsim_ope.data.requests import Impressions

__all__ = [
    "Impressions",
    "Logs",
    "example_logs",
    "example_rankings",
    "from_d3rlpy",
    "from_minari",
    "from_open_bandit",
    "from_scope_rl",
    "read_logs",
]
