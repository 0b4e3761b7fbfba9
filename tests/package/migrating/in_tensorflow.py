import math

import numpy as np
import tensorflow as tf
from migrating.inputs import (
    MASK,
    POINTS,
    REPEATED_POINTS,
    REPEATED_ROWS,
    ROWS,
    TINY,
    WILD_ROWS,
    V,
    W,
    X,
    after,
    after_failure,
)
from tensorflow.python.ops import inplace_ops

import torch_inplace as ti

RAISES = "InvalidArgumentError"
BYTE = tf.constant([1], tf.uint8)
WILD_UPDATES = np.arange(12, dtype=np.float32).reshape(6, 2)


def own(values):
    """A tensor that shares no memory with an array or a cached constant, so may be written."""
    return tf.raw_ops.DeepCopy(x=values)


def slices(rows, values):
    return tf.IndexedSlices(tf.convert_to_tensor(values), tf.constant(rows))


def gradient(function, value):
    value = tf.constant(value)
    with tf.GradientTape() as tape:
        tape.watch(value)
        result = tf.identity(function(value))
    return tape.gradient(result, value)


SAME = {
    "inplace_update": lambda: inplace_ops.inplace_update(X, ROWS, V),
    "inplace_add": lambda: inplace_ops.inplace_add(X, REPEATED_ROWS, V),
    "inplace_sub": lambda: inplace_ops.inplace_sub(X, REPEATED_ROWS, V),
    "alias_inplace_update": lambda: after(
        own(X), lambda x: inplace_ops.alias_inplace_update(x, ROWS, V)
    ),
    "alias_inplace_add": lambda: after(own(X), lambda x: inplace_ops.alias_inplace_add(x, ROWS, V)),
    "alias_inplace_sub": lambda: after(own(X), lambda x: inplace_ops.alias_inplace_sub(x, ROWS, V)),
    "alias_inplace_read": lambda: tf.gather(X, ROWS),
    "tensor_scatter_update": lambda: tf.tensor_scatter_nd_update(X, POINTS, W),
    "tensor_scatter_add": lambda: tf.tensor_scatter_nd_add(X, REPEATED_POINTS, W),
    "tensor_scatter_sub": lambda: tf.tensor_scatter_nd_sub(X, REPEATED_POINTS, W),
    "tensor_scatter_mul": lambda: tf.Variable(X).scatter_mul(slices(REPEATED_ROWS, V)),
    "tensor_scatter_div": lambda: tf.Variable(X).scatter_div(slices(REPEATED_ROWS, V)),
    "tensor_scatter_min, _max": lambda: [
        tf.tensor_scatter_nd_min(X, REPEATED_ROWS[:, None], V),
        tf.tensor_scatter_nd_max(X, REPEATED_ROWS[:, None], V),
    ],
    "a trailing underscore": lambda: after(
        tf.Variable(X), lambda x: x.scatter_nd_update(POINTS, W)
    ),
    "scatter_nd": lambda: tf.scatter_nd(REPEATED_POINTS, W, X.shape),
    "gather_nd": lambda: tf.gather_nd(X, POINTS),
    "select": lambda: tf.raw_ops.Select(condition=MASK, x=X, y=-X),
    "deep_copy": lambda: tf.raw_ops.DeepCopy(x=X),
    "concat": lambda: tf.concat([X, V], 0),
    "split": lambda: tf.split(X, [1, 2]),
    "empty, empty_like": lambda: [
        inplace_ops.empty([2], tf.float32, True),
        inplace_ops.empty_like(X, True),
    ],
}

CLAIMS = {
    "inplace_update copies": [
        (lambda: after(own(X), lambda x: inplace_ops.inplace_update(x, ROWS, V)), X)
    ],
    "Writing past the end": [
        (lambda: inplace_ops.inplace_update([1, 2, 3], [4], [9]), [1, 9, 3]),
        (lambda: tf.tensor_scatter_nd_update([1, 2, 3], [[3]], [9]), RAISES),
        (lambda: "ignore on GPU" in tf.tensor_scatter_nd_add.__doc__, True),
    ],
    "Reading past the end": [
        (lambda: tf.gather(X, [3]), RAISES),
        (lambda: tf.gather_nd(X, [[3]]), RAISES),
    ],
    "-1 as a row": [
        (lambda: inplace_ops.inplace_update([1, 2, 3], [-1], [9]), [1, 2, 9]),
        (lambda: tf.gather(X, [-1]), RAISES),
    ],
    "-1 as a coordinate": [
        (lambda: tf.gather_nd(X, [[-1]]), RAISES),
        (lambda: tf.tensor_scatter_nd_update([1, 2, 3], [[-1]], [9]), RAISES),
    ],
    "After an in-place write raises": [
        (
            lambda: after_failure(
                tf.Variable([1, 1]), lambda x: x.scatter_mul(slices([0, 5, 1], [7, 8, 9]))
            ),
            [7, 1],
        ),
        (
            lambda: after_failure(
                tf.Variable([1, 1]), lambda x: x.scatter_nd_update([[0], [5], [1]], [7, 8, 9])
            ),
            [7, 9],
        ),
    ],
    "TensorFlow's row functions": [
        (
            lambda: inplace_ops.inplace_add(X, WILD_ROWS, WILD_UPDATES),
            ti.inplace_add(X, WILD_ROWS, WILD_UPDATES, mode="wrap"),
        )
    ],
    "TensorFlow's gather_nd": [
        (
            lambda: tf.gather_nd(X, WILD_ROWS[:, None], bad_indices_policy="IGNORE"),
            ti.gather_nd(X, WILD_ROWS[:, None], mode="drop"),
        )
    ],
    "the order is unspecified": [
        (lambda: "nondeterministic" in tf.tensor_scatter_nd_update.__doc__, True)
    ],
    "an overwritten update": [
        (
            lambda: gradient(lambda v: tf.tensor_scatter_nd_update([0.0], [[0], [0]], v), [2.0, 3]),
            [1, 1],
        )
    ],
    "5,000 additions of 1.0 in float16": [
        (lambda: inplace_ops.inplace_add(np.float16([0]), [0] * 5000, np.ones(5000, "f2")), [2048])
    ],
    "max of 1.0 with a NaN update": [
        (lambda: tf.tensor_scatter_nd_max([1.0], [[0]], [math.nan]), [1])
    ],
    "Integers 7 and -7 divided by 2": [
        (lambda: tf.Variable([7, -7]).scatter_div(slices([0, 1], [2, 2])), [3, -3])
    ],
    "1e30 divided by 1e30 twice, in float32": [
        (lambda: tf.Variable([1e30]).scatter_div(slices([0, 0], [1e30, 1e30])), np.float32([1e-30]))
    ],
    "The subnormal 1e-40 added to itself, in float32": [
        (lambda: inplace_ops.inplace_add(TINY, [0], TINY), [0]),
        (lambda: tf.tensor_scatter_nd_add(TINY, [[0]], TINY), [0]),
    ],
    "Gradient of a product with repeated indices": [
        (
            lambda: gradient(lambda v: tf.Variable([2.0]).scatter_mul(slices([0, 0], v)), [0.0, 3]),
            None,
        )
    ],
    "Gradient of the row writes": [
        (lambda: gradient(lambda v: inplace_ops.inplace_add([2.0], [0], v), [3.0]), "LookupError")
    ],
    "ties share a gradient": [
        (
            lambda: gradient(lambda v: tf.tensor_scatter_nd_max([2.0], [[0], [0]], v), [2.0, 1]),
            [0.5, 0],
        )
    ],
    "One number as the update for many rows": [
        (lambda: inplace_ops.inplace_update([1, 2], [0, 1], 9), RAISES),
        (lambda: tf.tensor_scatter_nd_update([1, 2], [[0], [1]], 9), RAISES),
        (lambda: tf.Variable([1, 2]).scatter_mul(slices([0, 1], 9)), [9, 18]),
    ],
    "One row as the update for many rows": [
        (lambda: inplace_ops.inplace_update(X, ROWS, W), RAISES),
        (lambda: tf.tensor_scatter_nd_update(X, ROWS[:, None], W), RAISES),
    ],
    "1.5 written to integers": [(lambda: inplace_ops.inplace_update([5], [0], [1.5]), "TypeError")],
    "uint8 indices": [
        (lambda: inplace_ops.inplace_update([1, 2], BYTE, [9]), [1, 9]),
        (lambda: tf.gather(X, BYTE), RAISES),
        (lambda: tf.tensor_scatter_nd_update([1, 2], tf.reshape(BYTE, [1, 1]), [9]), RAISES),
    ],
    "Updates that are a view of the destination": [
        (
            lambda: after(
                own([1, 2, 3]), lambda x: inplace_ops.alias_inplace_update(x, [1, 2, 0], x)
            ),
            [1, 1, 1],
        )
    ],
    "-1 among the sizes of split": [(lambda: tf.split([1, 2, 3], [1, -1]), [[1], [2, 3]])],
    "Joining integers with floats": [
        (lambda: tf.concat([tf.constant([1]), tf.constant([1.5])], 0), RAISES)
    ],
    "a vector cond": [
        (lambda: tf.raw_ops.Select(condition=W > 0, x=X[:2], y=np.zeros_like(V)), [[1, 2], [0, 0]]),
        (lambda: tf.compat.v1.where(W > 0, X[:2], np.zeros_like(V)), [[1, 2], [0, 0]]),
        (lambda: tf.where(W > 0, X[:2], 0), [[1, 0], [3, 0]]),
    ],
}
