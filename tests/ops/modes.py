"""Runs one op in each of the ways that callers use TensorFlow."""

import tempfile

import numpy as np
import tensorflow as tf


def _specs(arrays):
    """Each array's leading dimension is left unknown."""
    return [tf.TensorSpec([None, *a.shape[1:]] if a.ndim else [], a.dtype) for a in arrays]


def _numpy(result):
    return tf.nest.map_structure(np.asarray, result)


def eager(function, arrays):
    return _numpy(function(*arrays))


def traced(function, arrays):
    return _numpy(tf.function(function, input_signature=_specs(arrays), autograph=False)(*arrays))


def xla(function, arrays):
    return _numpy(tf.function(function, jit_compile=True, autograph=False)(*arrays))


def session(function, arrays):
    with tf.Graph().as_default(), tf.compat.v1.Session() as running:
        inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in _specs(arrays)]
        return running.run(function(*inputs), dict(zip(inputs, arrays, strict=True)))


def saved_model(function, arrays):
    module = tf.Module()
    module.run = tf.function(function, input_signature=_specs(arrays), autograph=False)
    with tempfile.TemporaryDirectory() as directory:
        tf.saved_model.save(module, directory)
        return _numpy(tf.saved_model.load(directory).run(*arrays))


ALL = [eager, traced, xla, session, saved_model]
