"""Draws a learning curve."""

import pandas as pd
from matplotlib.figure import Figure

from recsim_ope.io.outputs import PathLike


def draw(curve: pd.DataFrame, path: PathLike) -> None:
    """From `Trainer.curve`."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(curve["steps"], curve["return"], marker=".")
    axes.set(xlabel="Steps of experience", ylabel="Mean return, exploration included")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)
