import math

import numpy as np
import torch
from migrating.inputs import (
    MASK,
    POINTS,
    REPEATED_POINTS,
    REPEATED_ROWS,
    ROWS,
    TINY,
    V,
    W,
    X,
    after,
    after_failure,
)
from torch import tensor

import torch_inplace as ti


def gradients(function, *values):
    leaves = [tensor(value, requires_grad=True) for value in values]
    return torch.autograd.grad(function(*leaves).sum(), leaves)


SAME = {
    "inplace_update": lambda: ti.inplace_update(X, ROWS, V),
    "inplace_add": lambda: ti.inplace_add(X, REPEATED_ROWS, V),
    "inplace_sub": lambda: ti.inplace_sub(X, REPEATED_ROWS, V),
    "alias_inplace_update": lambda: after(tensor(X), lambda x: ti.alias_inplace_update(x, ROWS, V)),
    "alias_inplace_add": lambda: after(tensor(X), lambda x: ti.alias_inplace_add(x, ROWS, V)),
    "alias_inplace_sub": lambda: after(tensor(X), lambda x: ti.alias_inplace_sub(x, ROWS, V)),
    "alias_inplace_read": lambda: ti.alias_inplace_read(X, ROWS),
    "another axis": lambda: ti.inplace_update(X.T, ROWS, V, dim=1),
    "tensor_scatter_update": lambda: ti.tensor_scatter_update(X, POINTS, W),
    "tensor_scatter_add": lambda: ti.tensor_scatter_add(X, REPEATED_POINTS, W),
    "tensor_scatter_sub": lambda: ti.tensor_scatter_sub(X, REPEATED_POINTS, W),
    "tensor_scatter_mul": lambda: ti.tensor_scatter_mul(X, REPEATED_ROWS[:, None], V),
    "tensor_scatter_div": lambda: ti.tensor_scatter_div(X, REPEATED_ROWS[:, None], V),
    "tensor_scatter_min, _max": lambda: [
        ti.tensor_scatter_min(X, REPEATED_ROWS[:, None], V),
        ti.tensor_scatter_max(X, REPEATED_ROWS[:, None], V),
    ],
    "a trailing underscore": lambda: after(
        tensor(X), lambda x: ti.tensor_scatter_update_(x, POINTS, W)
    ),
    "scatter_nd": lambda: ti.scatter_nd(REPEATED_POINTS, W, X.shape),
    "gather_nd": lambda: ti.gather_nd(X, POINTS),
    "select": lambda: ti.select(MASK, X, -X),
    "deep_copy": lambda: ti.deep_copy(X),
    "concat": lambda: ti.concat([X, V]),
    "split": lambda: ti.split(X, [1, 2]),
    "empty, empty_like": lambda: [ti.empty([2], torch.float32, True), ti.empty_like(X, True)],
}

CLAIMS = {
    "Writing past the end": [
        (lambda: ti.inplace_add(X, [3], 1), "IndexError"),
        (lambda: ti.tensor_scatter_add(X, [[3]], 1), "IndexError"),
    ],
    "Reading past the end": [
        (lambda: ti.alias_inplace_read(X, [3]), "IndexError"),
        (lambda: ti.gather_nd(X, [[3]]), "IndexError"),
    ],
    "-1 as a row": [(lambda: ti.alias_inplace_read(X, [-1]), [[5, 6]])],
    "-1 as a coordinate": [(lambda: ti.gather_nd(X, [[-1]]), "IndexError")],
    "After an in-place write raises": [
        (lambda: after_failure(tensor(X), lambda x: ti.alias_inplace_add(x, [0, 5, 1], 1)), X)
    ],
    "5,000 additions of 1.0 in float16": [
        (lambda: ti.inplace_add(np.float16([0]), [0] * 5000, 1), [5000])
    ],
    "max of 1.0 with a NaN update": [
        (lambda: ti.tensor_scatter_max([1.0], [[0]], math.nan), [math.nan])
    ],
    "Integers 7 and -7 divided by 2": [
        (lambda: ti.tensor_scatter_div([7, -7], [[0], [1]], 2), [3, -3])
    ],
    "1e30 divided by 1e30 twice, in float32": [
        (lambda: ti.tensor_scatter_div([1e30], [[0], [0]], 1e30), np.float32([1e-30]))
    ],
    "The subnormal 1e-40 added to itself, in float32": [
        (lambda: ti.inplace_add(TINY, [0], TINY), 2 * TINY)
    ],
    "Gradient of a product with repeated indices": [
        (
            lambda: gradients(lambda v: ti.tensor_scatter_mul([2.0], [[0], [0]], v), [0.0, 3]),
            [[6, 0]],
        )
    ],
    "Gradient of the row writes": [
        (lambda: gradients(lambda v: ti.inplace_add([2.0], [0], v), [3.0]), [[1]])
    ],
    "ties share a gradient": [
        (
            lambda: gradients(lambda v: ti.tensor_scatter_max([2.0], [[0], [0]], v), [2.0, 1]),
            [[0.5, 0]],
        )
    ],
    "One number as the update for many rows": [
        (lambda: ti.inplace_update([1, 2], [0, 1], 9), [9, 9])
    ],
    "One row as the update for many rows": [
        (lambda: ti.inplace_update(X, ROWS, W), "ValueError"),
        (lambda: ti.inplace_update(X, ROWS, tensor(W).expand(2, 2)), [W, X[1], W]),
    ],
    "1.5 written to integers": [(lambda: ti.inplace_update([5], [0], 1.5), "ValueError")],
    "uint8 indices": [(lambda: ti.alias_inplace_read([1, 2, 3], np.uint8([1, 0, 1])), [2, 1, 2])],
    "Updates that are a view of the destination": [
        (
            lambda: after(torch.arange(6), lambda x: ti.alias_inplace_update(x, [2, 4, 0], x[::2])),
            [4, 1, 0, 3, 2, 5],
        )
    ],
    "-1 among the sizes of split": [(lambda: ti.split(X, [1, -1]), "ValueError")],
    "Joining integers with floats": [
        (lambda: ti.concat([tensor([1]), tensor([1.5])]), "TypeError")
    ],
}
