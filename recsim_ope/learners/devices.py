"""Device names, as PyTorch or TensorFlow spells them."""

import re
import warnings

import tensorflow as tf

from recsim_ope.errors import InputError


def tensorflow_name(device: str | None) -> str | None:
    if device is None:
        return None
    match = re.fullmatch(r"(?:.*/)?(?:device:)?(cpu|gpu|cuda)(?::(\d+))?", str(device).lower())
    if not match:
        raise InputError(
            f'device must be a name such as "cpu", "cuda:0" or "/GPU:0", but is {device!r}.'
        )
    index = int(match[2] or 0)
    if match[1] == "cpu":
        return f"/CPU:{index}"
    if index >= len(tf.config.list_logical_devices("GPU")):
        warnings.warn(f'There is no GPU "{device}", so the CPU is used.', stacklevel=1)
        return "/CPU:0"
    return f"/GPU:{index}"
