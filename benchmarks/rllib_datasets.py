"""Rewrites the tests' samples of RLlib's files. It needs `pip install 'ray[rllib]' torch`.

python benchmarks/rllib_datasets.py
"""

import pathlib
import tempfile

import numpy as np
from ray.rllib.offline.json_writer import JsonWriter
from ray.rllib.policy.sample_batch import SampleBatch


def main() -> None:
    """Episodes of 3, 4 and 2 steps that earn 1 a step. The second runs over into the next line."""
    step = np.array([0, 1, 2, 0, 1, 2, 3, 0, 1])
    batch = SampleBatch(
        eps_id=np.repeat([11, 12, 13], [3, 4, 2]) + 9 * 10**17,
        t=step,
        obs=np.c_[step, step**2].astype(np.float32),
        new_obs=np.c_[step + 1, (step + 1) ** 2].astype(np.float32),
        actions=step % 2,
        action_prob=np.full(9, 0.5, np.float32),
        rewards=np.ones(9, np.float32),
        terminateds=np.isin(np.arange(9), [2, 8]),
        truncateds=np.arange(9) == 6,
        infos=np.array([{}] * 9),
    )
    for name, compressed in {"rllib": [], "rllib_compressed": ["obs", "new_obs"]}.items():
        with tempfile.TemporaryDirectory() as directory:
            writer = JsonWriter(directory, compress_columns=compressed)
            writer.write(batch[:5])
            writer.write(batch[5:])
            (written,) = pathlib.Path(directory).iterdir()
            pathlib.Path(f"tests/files/{name}.json").write_bytes(written.read_bytes())


if __name__ == "__main__":
    main()
