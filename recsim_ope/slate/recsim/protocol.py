"""The SlateQ agent behind RecSim's agent protocol."""

import contextlib
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from recsim_ope.errors import InputError
from recsim_ope.io import outputs
from recsim_ope.slate.agents.agent import SlateQAgent
from recsim_ope.slate.agents.network import Shapes
from recsim_ope.slate.agents.replay import Step
from recsim_ope.slate.config import SlateQ

type Observation = Mapping[str, Any]
_KEPT_CHECKPOINTS = 4  # As many as RecSim's runner keeps of its own.


def _eagerly() -> contextlib.AbstractContextManager[Any]:
    """RecSim's runner turns eager mode off. The agent has no use for its graph or its Session."""
    return tf.__internal__.eager_context.eager_mode()


def create_agent(
    agent_name: str,
    sess: Any = None,
    *,
    observation_space: Any,
    action_space: Any,
    eval_mode: bool = False,
    summary_writer: Any = None,
    seed: int = 0,
    click_field: str = "click",
    **settings: Any,
) -> RecSimAgent:
    """Takes the place of RecSim's `slate_decomp_q_agent.create_agent`.

    Args:
      agent_name: one of RecSim's ten, "long_term" or "c51".
      sess: not used.
      observation_space, action_space: the environment's.
      eval_mode: whether to act without learning.
      summary_writer: the runner's v1 FileWriter, which gets the loss and epsilon.
      seed: the same seed gives the same agent.
      click_field: the field of a response that is true for a click.
      settings: any of `SlateQ`'s.
    """
    del sess
    config = SlateQ.named(agent_name, **settings)
    return RecSimAgent(
        config, observation_space, action_space, eval_mode, summary_writer, seed, click_field
    )


class RecSimAgent:
    """Serves one user at a time, in any environment whose responses say what was clicked.

    Attributes:
      agent: the `SlateQAgent`.
    """

    multi_user = False

    def __init__(
        self,
        config: SlateQ,
        observation_space: Any,
        action_space: Any,
        eval_mode: bool,
        summary_writer: Any,
        seed: int,
        click_field: str,
    ) -> None:
        from gym import spaces  # Whoever has an environment has gym.

        if not hasattr(action_space, "nvec"):
            raise InputError(
                "The agent serves one user at a time, but this environment has several."
            )
        self._flatten = spaces.flatten
        self._user_space = observation_space["user"]
        self._document_space = next(iter(observation_space["doc"].spaces.values()))
        if click_field not in (fields := list(observation_space["response"][0].spaces)):
            raise InputError(
                f'Responses have no field "{click_field}". Set click_field to the one that marks a '
                f"click, among: {', '.join(fields)}."
            )
        self.eval_mode, self.click_field = eval_mode, click_field
        self._summary_writer = summary_writer
        shapes = Shapes(
            int(spaces.flatdim(self._user_space)),
            int(spaces.flatdim(self._document_space)),
            len(action_space.nvec),
        )
        with _eagerly():
            self.agent = SlateQAgent(config, shapes, seed)
        # The user, candidates and slate, awaiting a response.
        self._shown: tuple[np.ndarray, ...] = ()
        self._length = self._longest = 0

    def begin_episode(self, observation: Observation) -> np.ndarray:
        self._cut()  # If the last episode was abandoned.
        self._length = 0
        return self._act(observation)

    def step(self, reward: float, observation: Observation) -> np.ndarray:
        self._record(reward, observation, terminal=False)
        return self._act(observation)

    def end_episode(
        self, reward: float, observation: Observation, terminal: bool | None = None
    ) -> None:
        """RecSim's runner does not say whether the episode ended or was cut by its time limit.

        So unless `terminal` is given, it was cut if no episode so far has been longer.
        """
        self._longest = max(self._longest, self._length)
        terminal = self._length < self._longest if terminal is None else terminal
        self._record(reward, observation, terminal)
        if not (terminal or self.eval_mode):
            self._act(observation)
            self._cut()
        if self._summary_writer is not None and not self.eval_mode and np.isfinite(self.agent.loss):
            summary, steps = tf.compat.v1.Summary(), self.agent.steps
            summary.value.add(tag="Losses/Loss", simple_value=self.agent.loss)
            summary.value.add(tag="epsilon", simple_value=self.agent.config.epsilon(steps))
            self._summary_writer.add_summary(summary, steps)

    def _act(self, observation: Observation) -> np.ndarray:
        # Copies, because environments go on to change the user in place.
        user = np.array([self._flatten(self._user_space, observation["user"])], np.float32)
        docs = [self._flatten(self._document_space, doc) for doc in observation["doc"].values()]
        seen = user, np.array([docs], np.float32)
        with _eagerly():
            slate = self.agent.act(
                *seen, self.agent.config.epsilon_eval if self.eval_mode else None
            )
        self._shown = () if self.eval_mode else (*seen, slate)
        self._length += 1
        return slate[0].astype(np.int64)

    def _record(self, reward: float, observation: Observation, terminal: bool) -> None:
        clicks = [
            n for n, response in enumerate(observation["response"]) if response[self.click_field]
        ]
        self._remember(clicks[0] if clicks else -1, reward, terminal, cut=False)

    def _cut(self) -> None:
        self._remember(-1, 0, terminal=False, cut=True)

    def _remember(self, click: int, reward: float, terminal: bool, cut: bool) -> None:
        if self._shown:
            outcome = (np.array([x]) for x in (click, np.float32(reward), bool(terminal), cut))
            with _eagerly():
                self.agent.record(Step._make([*self._shown, *outcome]))
        self._shown = ()

    def bundle_and_checkpoint(
        self, checkpoint_dir: outputs.PathLike, iteration_number: int
    ) -> dict[str, Any]:
        """Saves the agent in the directory. Returns a dict for the runner to save beside it."""
        with _eagerly():
            self.agent.save(_path(checkpoint_dir, iteration_number), {"longest": self._longest})
        _path(checkpoint_dir, iteration_number - _KEPT_CHECKPOINTS).unlink(missing_ok=True)
        return {"training_steps": self.agent.steps}

    def unbundle(
        self, checkpoint_dir: outputs.PathLike, iteration_number: int, bundle_dict: Any
    ) -> bool:
        """Restores that iteration, and says whether the directory had it."""
        del bundle_dict
        path = _path(checkpoint_dir, iteration_number)
        if path.exists():
            with _eagerly():
                self._longest = self.agent.load(path)[0].get("longest", 0)
        return path.exists()

    def export(self, directory: outputs.PathLike) -> None:
        """Writes a SavedModel, whose inputs are as `gym.spaces.flatten` gives them."""
        with _eagerly():
            self.agent.export(directory)


def _path(directory: outputs.PathLike, iteration: int) -> pathlib.Path:
    return outputs.local(directory) / f"agent_{iteration}.npz"
