import math

import torch
from migrating import inputs
from migrating.inputs import after, after_failure
from migrating.ours import gradients
from torch import tensor

X, V, W, MASK, TINY = map(tensor, (inputs.X, inputs.V, inputs.W, inputs.MASK, inputs.TINY))
ROWS, REPEATED_ROWS = tensor(inputs.ROWS), tensor(inputs.REPEATED_ROWS)
POINTS, REPEATED_POINTS = (
    tensor(inputs.POINTS).unbind(-1),
    tensor(inputs.REPEATED_POINTS).unbind(-1),
)
FIRST, LAST, PAST = tensor([0]), tensor([-1]), tensor([3])
TWICE, MANY = tensor([0, 0]), torch.zeros(5000, dtype=torch.int64)


def assigned(x, i, v):
    x = x.clone()
    x[i] = v
    return x


def halves(*row):
    return torch.zeros(1, *row).half(), torch.ones(5000, *row).half()


def index_add_many(x, v):
    return x.index_add(0, MANY, v)


def index_put_many(x, v):
    return x.index_put((MANY,), v, accumulate=True)


SAME = {
    "inplace_update": lambda: X.index_copy(0, ROWS, V),
    "inplace_add": lambda: X.index_add(0, REPEATED_ROWS, V),
    "inplace_sub": lambda: X.index_add(0, REPEATED_ROWS, V, alpha=-1),
    "alias_inplace_update": lambda: assigned(X, ROWS, V),
    "alias_inplace_add": lambda: after(X.clone(), lambda x: x.index_add_(0, ROWS, V)),
    "alias_inplace_sub": lambda: after(X.clone(), lambda x: x.index_add_(0, ROWS, V, alpha=-1)),
    "alias_inplace_read": lambda: X.index_select(0, ROWS),
    "tensor_scatter_update": lambda: X.index_put(POINTS, W),
    "tensor_scatter_add": lambda: X.index_put(REPEATED_POINTS, W, accumulate=True),
    "tensor_scatter_sub": lambda: X.index_put(REPEATED_POINTS, -W, accumulate=True),
    "tensor_scatter_mul": lambda: X.index_reduce(0, REPEATED_ROWS, V, "prod"),
    "tensor_scatter_min, _max": lambda: [
        X.index_reduce(0, REPEATED_ROWS, V, name) for name in ("amin", "amax")
    ],
    "a trailing underscore": lambda: after(X.clone(), lambda x: x.index_put_(POINTS, W)),
    "scatter_nd": lambda: torch.zeros(X.shape).index_put(REPEATED_POINTS, W, accumulate=True),
    "gather_nd": lambda: X[POINTS],
    "select": lambda: torch.where(MASK, X, -X),
    "deep_copy": X.clone,
    "concat": lambda: torch.cat([X, V]),
    "split": lambda: torch.split(X, [1, 2]),
    "empty, empty_like": lambda: [torch.empty(2).zero_(), torch.empty_like(X).zero_()],
}

CLAIMS = {
    "split gives views": [(lambda: torch.split(X, [1, 2])[0].data_ptr(), X.data_ptr())],
    "Writing past the end": [
        (lambda: X.index_copy(0, PAST, V[:1]), "IndexError"),
        (lambda: X.index_put((PAST,), V[:1], accumulate=True), "IndexError"),
        (lambda: X.index_reduce(0, PAST, V[:1], "prod"), "IndexError"),
        (lambda: W.index_add(0, PAST, W[:1]), "IndexError"),
        (lambda: X.index_add(0, PAST, V[:1]), "RuntimeError"),
    ],
    "Reading past the end": [
        (lambda: X[PAST], "IndexError"),
        (lambda: X.index_select(0, PAST), "IndexError"),
        (lambda: X.index_select(1, PAST), "RuntimeError"),
    ],
    "-1 as a row": [
        (lambda: X[LAST], [[5, 6]]),
        (lambda: X.index_copy(0, LAST, V[:1]), "IndexError"),
        (lambda: X.index_add(0, LAST, V[:1]), "RuntimeError"),
        (lambda: X.index_select(0, LAST), "IndexError"),
    ],
    "-1 as a coordinate": [(lambda: X[LAST, LAST], [6])],
    "After an in-place write raises": [
        (
            lambda: after_failure(torch.zeros(3), lambda x: x.index_add_(0, tensor([0, 5]), W)),
            [8, 0, 0],
        )
    ],
    "5,000 additions of 1.0 in float16": [
        (lambda: index_add_many(*halves()), [2048]),
        (lambda: index_put_many(*halves(2)), [[2048, 2048]]),
        (lambda: index_add_many(*halves(1)), [[5000]]),
        (lambda: index_add_many(*halves(20)), [[5000] * 20]),
    ],
    "max of 1.0 with a NaN update": [
        (lambda: torch.ones(1).index_reduce(0, FIRST, tensor([math.nan]), "amax"), [math.nan])
    ],
    "The subnormal 1e-40 added to itself, in float32": [
        (lambda: TINY.index_add(0, FIRST, TINY), 2 * inputs.TINY)
    ],
    "Gradient of a product with repeated indices": [
        (lambda: gradients(lambda v: W[:1].index_reduce(0, TWICE, v, "prod"), [0.0, 3]), [[24, 0]])
    ],
    "Gradient of the row writes": [
        (lambda: gradients(lambda v: W.index_add(0, FIRST, v), [3.0]), [[1]])
    ],
    "ties share a gradient": [
        (lambda: gradients(lambda v: W.index_reduce(0, TWICE, v, "amax"), [8.0, 1]), [[0.5, 0]])
    ],
    "One number as the update for many rows": [(lambda: assigned(W, tensor([0, 1]), 9), [9, 9])],
    "One row as the update for many rows": [(lambda: assigned(X, ROWS, W), [W, X[1], W])],
    "1.5 written to integers": [(lambda: assigned(tensor([5]), FIRST, 1.5), [1])],
    "uint8 indices": [
        (lambda: tensor([1, 2, 3])[tensor([1, 0, 1]).byte()], [1, 3]),
        (lambda: X.index_select(0, FIRST.byte()), "RuntimeError"),
    ],
    "Updates that are a view of the destination": [
        (
            lambda: after(torch.arange(6), lambda x: x.index_copy_(0, tensor([2, 4, 0]), x[:3])),
            "RuntimeError",
        ),
        (
            lambda: after(torch.arange(6), lambda x: x.index_copy_(0, tensor([2, 4, 0]), x[::2])),
            [0, 1, 0, 3, 0, 5],
        ),
    ],
    "-1 among the sizes of split": [(lambda: torch.split(X, [1, -1]), "RuntimeError")],
    "Joining integers with floats": [(lambda: torch.cat([FIRST, V[0]]), [0, 8, 0.5])],
}
