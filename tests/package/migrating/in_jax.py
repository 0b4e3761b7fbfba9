import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import torch
from migrating import inputs
from migrating.inputs import MASK, REPEATED_ROWS, ROWS, TINY, WILD_ROWS, V, W

import torch_inplace as ti

X, ONE = jnp.array(inputs.X), jnp.ones(1)
POINTS = jnp.unstack(jnp.array(inputs.POINTS), axis=-1)
REPEATED_POINTS = jnp.unstack(jnp.array(inputs.REPEATED_POINTS), axis=-1)
FIRST, LAST, PAST, TWICE = np.int32([0]), np.int32([-1]), np.int32([3]), np.int32([0, 0])

# The page's recipes, for an axis of 3.
WILD = torch.tensor(WILD_ROWS)
FROM_START = torch.where(WILD < 0, WILD + 3, WILD)


def gradient(function, value):
    return jax.grad(lambda v: function(v).sum())(jnp.array(value))


def with_warnings(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), len(caught) > 0


def fill_of(dtype):
    return jnp.zeros(1, dtype).at[PAST].get(mode="fill")


SAME = {
    "inplace_update": lambda: X.at[ROWS].set(V),
    "inplace_add": lambda: X.at[REPEATED_ROWS].add(V),
    "inplace_sub": lambda: X.at[REPEATED_ROWS].subtract(V),
    "alias_inplace_read": lambda: X[ROWS],
    "another axis": lambda: X.T.at[:, ROWS].set(V),
    "tensor_scatter_update": lambda: X.at[POINTS].set(W),
    "tensor_scatter_add": lambda: X.at[REPEATED_POINTS].add(W),
    "tensor_scatter_sub": lambda: X.at[REPEATED_POINTS].subtract(W),
    "tensor_scatter_mul": lambda: X.at[REPEATED_ROWS].multiply(V),
    "tensor_scatter_div": lambda: X.at[REPEATED_ROWS].divide(V),
    "tensor_scatter_min, _max": lambda: [X.at[REPEATED_ROWS].min(V), X.at[REPEATED_ROWS].max(V)],
    "scatter_nd": lambda: jnp.zeros(X.shape).at[REPEATED_POINTS].add(W),
    "gather_nd": lambda: X[POINTS],
    "select": lambda: jnp.where(MASK, X, -X),
    "deep_copy": X.copy,
    "concat": lambda: jnp.concatenate([X, V]),
    "split": lambda: jnp.split(X, [1]),
    "empty, empty_like": lambda: [jnp.empty(2), jnp.empty_like(X)],
}

CLAIMS = {
    "Writing past the end": [(lambda: X.at[PAST].set(9), X)],
    "Reading past the end": [(lambda: X[PAST], [[5, 6]])],
    "-1 as a row": [(lambda: X[LAST], [[5, 6]])],
    "-1 as a coordinate": [(lambda: X[LAST, LAST], [6])],
    "JAX's writes": [
        (lambda: X.at[WILD_ROWS].add(9), ti.inplace_add(inputs.X, FROM_START, 9, mode="drop"))
    ],
    "JAX's .get": [
        (
            lambda: X.at[WILD_ROWS].get(mode="fill"),
            ti.gather_nd(inputs.X, FROM_START[:, None], mode="drop", fill_value=math.nan),
        ),
        (lambda: [fill_of(dtype) for dtype in ("int8", "uint8", "bool")], [[-128], [255], [True]]),
    ],
    "JAX's plain reads": [
        (lambda: X[WILD_ROWS], ti.alias_inplace_read(inputs.X, WILD.clamp(-3, 2))),
        (lambda: X[WILD_ROWS], ti.gather_nd(inputs.X, FROM_START.clamp(0, 2)[:, None])),
    ],
    "-1 as padding": [
        (lambda: ONE.at[LAST].set(9, mode="drop"), [9]),
        (lambda: ONE.at[LAST].set(9, mode="drop", wrap_negative_indices=False), [1]),
        (lambda: ONE.at[LAST].get(mode="fill"), [1]),
        (lambda: ONE.at[LAST].get(mode="fill", wrap_negative_indices=False), [math.nan]),
    ],
    "the order is unspecified": [(lambda: "implementation-defined" in type(X.at).__doc__, True)],
    "an overwritten update": [(lambda: gradient(ONE.at[TWICE].set, [2.0, 3]), [0, 1])],
    "5,000 additions of 1.0 in float16": [
        (lambda: jnp.zeros(1, "float16").at[np.zeros(5000, int)].add(1), [2048])
    ],
    "max of 1.0 with a NaN update": [(lambda: ONE.at[FIRST].max(math.nan), [math.nan])],
    "Integers 7 and -7 divided by 2": [
        (lambda: jnp.array([7, -7]).at[np.int32([0, 1])].divide(2), [3.5, -3.5])
    ],
    "1e30 divided by 1e30 twice, in float32": [(lambda: (ONE * 1e30).at[TWICE].divide(1e30), [0])],
    "The subnormal 1e-40 added to itself, in float32": [
        (lambda: jnp.array(TINY).at[FIRST].add(TINY), [0])
    ],
    "Gradient of a product with repeated indices": [
        (lambda: gradient(ONE.at[TWICE].multiply, [0.0, 3]), "NotImplementedError")
    ],
    "Gradient of the row writes": [(lambda: gradient(ONE.at[FIRST].add, [3.0]), [1])],
    "ties share a gradient": [(lambda: gradient(ONE.at[TWICE].max, [1.0, 0]), [0.5, 0])],
    "One number as the update for many rows": [(lambda: X.at[ROWS].set(9), [[9, 9], X[1], [9, 9]])],
    "One row as the update for many rows": [(lambda: X.at[ROWS].set(W), [W, X[1], W])],
    "1.5 written to integers": [
        (lambda: with_warnings(lambda: jnp.array([5]).at[FIRST].set(1.5)), [[1], True])
    ],
    "uint8 indices": [(lambda: jnp.array([1, 2, 3])[np.uint8([1, 0, 1])], [2, 1, 2])],
    "Joining integers with floats": [(lambda: jnp.concatenate([FIRST, V[0]]), [0, 8, 0.5])],
    "a vector cond picks columns": [(lambda: jnp.where(W > 0, X[:2], 0), [[1, 0], [3, 0]])],
}
