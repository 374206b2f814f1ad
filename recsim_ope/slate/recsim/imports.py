"""Makes the `recsim` package importable beside current TensorFlow."""

import importlib.util
import sys
import types

import gin


def enable_recsim() -> None:
    """Call it before importing `recsim` or your own environments.

    They import `gin.tf`, which crashes and which they never use, and RecSim's runner, which needs
    Dopamine. Empty modules stand in for the first, and for the second if Dopamine is missing.
    """
    gin.tf = sys.modules.setdefault("gin.tf", types.ModuleType("gin.tf"))
    if not importlib.util.find_spec("dopamine"):
        runner = "recsim.simulator.runner_lib"
        sys.modules.setdefault(runner, types.ModuleType(runner))
