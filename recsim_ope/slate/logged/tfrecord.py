"""Reads the episode log that RecSim's runner writes: a SequenceExample for each episode."""

import re
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from recsim_ope.data.workers import concatenated
from recsim_ope.errors import InputError
from recsim_ope.io import outputs
from recsim_ope.io.archives import Arrays
from recsim_ope.io.files import File

# The responses of the one environment that changes `user` in place before the runner logs it.
_INTEREST_EVOLUTION = ["click", "cluster_id", "liked", "quality", "watch_time"]


def read(files: Sequence[File]) -> tuple[Arrays, list[str]]:
    """The columns that `read_logs` takes, and a sentence about each file that was cut off."""
    episodes: list[Arrays] = []
    notes: list[str] = []
    for file in files:
        path, before = file.name, len(episodes)
        try:
            for episode in _episodes(file):
                steps = len(episode["reward"])
                episodes.append(episode | {"episode": np.full(steps, len(episodes))})
        except tf.errors.DataLossError as error:
            whole = len(episodes) - before
            if "truncated" not in error.message:
                raise InputError(
                    f"{path} is damaged after {whole:,} episodes, or is not a TFRecord."
                ) from None
            notes.append(f"{path} ends in a cut-off record. Its {whole:,} whole episodes are used.")
            warnings.warn(notes[-1], stacklevel=4)
        except (tf.errors.OpError, DecodeError, LookupError) as error:
            raise InputError(
                f"Record {len(episodes) - before + 1} of {path} is not like RecSim's log of a "
                "single "
                f"user's episode: {error}"
            ) from None
    if not episodes:
        raise InputError(f"{files[0].name} has no whole episodes.")
    if len({episode["docs"].shape[1:] + episode["slate"].shape[1:] for episode in episodes}) > 1:
        raise InputError("The files differ in their candidates or their slate size.")
    return concatenated(episodes), notes


def _episodes(file: File) -> Iterator[Arrays]:
    path = file.name if outputs.is_url(file.name) else file.path
    records = tf.data.TFRecordDataset(path, "GZIP" if file.codec == "gzip" else "", 2**20)
    if (first := next(iter(records), None)) is None:
        return iter(())
    lists = dict(tf.train.SequenceExample.FromString(first.numpy()).feature_lists.feature_list)
    fields = sorted(
        name.removeprefix("response_0_") for name in lists if name.startswith("response_0_")
    )
    # Every response list holds all the fields, in sorted order, with flags one-hot.
    if fields[0] != "click":
        raise InputError(
            f"The responses in {path} have the fields {', '.join(fields)}, and a click can be "
            'found only if "click" is the first. Write the logs as a table.'
        )
    docs = [f"doc_{n}" for n in range(sum(bool(re.fullmatch(r"doc_\d+", name)) for name in lists))]
    clicks = [f"response_{n}_click" for n in range(len(lists["slate"].feature[0].int64_list.value))]
    layout = {
        name: _layout(lists[name].feature[0])
        for name in ("user", "slate", "reward", "is_terminal", *docs, *clicks)
    }

    def parse(record: tf.Tensor) -> dict[str, tf.Tensor]:
        found = tf.io.parse_single_sequence_example(record, sequence_features=layout)[1]
        user = found["user"]
        return {
            # No row has the first state, which differs from row 0 in at most one topic.
            "user": tf.concat([user[:1], user[:-1]], 0) if fields == _INTEREST_EVOLUTION else user,
            "docs": tf.stack([found[name] for name in docs], 1),
            "slate": found["slate"],
            "click": tf.stack([found[name][:, 1] for name in clicks], 1),
            "reward": found["reward"][:, 0],
            "terminal": found["is_terminal"][:, 0],
        }

    return records.map(tf.autograph.experimental.do_not_convert(parse)).as_numpy_iterator()


def _layout(feature: tf.train.Feature) -> tf.io.FixedLenSequenceFeature:
    if feature.HasField("int64_list"):
        return tf.io.FixedLenSequenceFeature([len(feature.int64_list.value)], tf.int64)
    return tf.io.FixedLenSequenceFeature([len(feature.float_list.value)], tf.float32)
