"""One record for each function. Every generic test is driven by this table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import element_reference
import numpy as np
import pytest
import reference
import segment_reference
import torch

import torch_inplace as ti
from torch_inplace import functional

INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS += [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
ONLY_MOVED = [torch.float8_e4m3fn, torch.float8_e5m2, torch.complex32]
ALL_DTYPES = [torch.bool, *INTEGERS, *FLOATS, *COMPLEX, *ONLY_MOVED]

REDUCTIONS = {
    "update": ALL_DTYPES,
    "add": [torch.bool, *INTEGERS, *FLOATS, *COMPLEX],
    "sub": [*INTEGERS, *FLOATS, *COMPLEX],
    "mul": [torch.bool, *INTEGERS, *FLOATS, *COMPLEX],
    "div": [*INTEGERS, *FLOATS, *COMPLEX],
    "min": [torch.bool, *INTEGERS, *FLOATS],
    "max": [torch.bool, *INTEGERS, *FLOATS],
}


def values(shape, dtype=torch.float32):
    """Random values that are neither zero nor tied, so that they divide and differentiate."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype in INTEGERS:
        signs = torch.randint(0, 2, shape) * 2 - 1
        return (torch.randint(1, 100, shape) * signs).to(dtype)
    if dtype.is_complex:
        return torch.complex(values(shape, torch.float64), values(shape, torch.float64)).to(dtype)
    noise = torch.randn(shape, dtype=torch.float64)
    return (noise + noise.sign() / 2).to(dtype)


@dataclass
class Sample:
    label: str
    args: tuple
    kwargs: dict = field(default_factory=dict)

    def map(self, change):
        """The sample with `change` applied to each of its tensors."""
        args = tuple(change(arg) if isinstance(arg, torch.Tensor) else arg for arg in self.args)
        return replace(self, args=args)


@dataclass
class Op:
    name: str
    function: Callable
    reference: Callable
    make_samples: Callable[[torch.dtype], Iterator[Sample]]
    dtypes: list = field(default_factory=lambda: ALL_DTYPES)
    destination: int | None = None  # the argument that is written in place
    computes: bool = False  # so that a NaN's bits are left open
    exact: bool = True  # or else it takes exp, and agrees with its reference to rounding
    differentiable: bool = True

    def samples(self, dtype=torch.float32, device="cpu"):
        return [sample.map(lambda tensor: tensor.to(device)) for sample in self.make_samples(dtype)]

    def __call__(self, sample):
        return self.function(*sample.args, **sample.kwargs)

    def expected(self, sample):
        return self.reference(*sample.args, **sample.kwargs)

    def pure(self, sample):
        """The function of the sample's arguments alone. It writes a copy, if it writes."""

        def call(*args):
            args = [a.clone() if at == self.destination else a for at, a in enumerate(args)]
            return self.function(*args, **sample.kwargs)

        return call

    def assert_matches(self, actual, expected):
        for got, wanted in zip(as_tuple(actual), as_tuple(expected), strict=True):
            if self.exact:
                reference.assert_same_bits(got, wanted, any_nan=self.computes)
            else:
                torch.testing.assert_close(got.cpu(), wanted.cpu(), equal_nan=True)


def as_tuple(result):
    return tuple(result) if isinstance(result, (list, tuple)) else (result,)


def row_samples(dtype):
    def sample(label, i, shape, x_shape=(4, 3), **kwargs):
        i = torch.tensor(i, dtype=torch.int64) if isinstance(i, list) else i
        return Sample(label, (values(x_shape, dtype), i, values(shape, dtype)), kwargs)

    yield sample("repeats", [1, 3, 1, -3, 0], (5, 3))
    yield sample("dropped", [2, -1, 4, 2], (4, 3), mode="drop")
    yield sample("wrapped", [5, -7, 2], (2, 3, 2), (2, 4, 2), dim=1, mode="wrap")
    yield sample("asserted", [-1, 2], (2, 3), mode="assert")
    yield sample("last axis", [2, 0, 2], (4, 3), dim=-1)
    yield sample("integer", -2, (3,))
    yield sample("dropped integer", 4, (3,), mode="drop")
    yield sample("0-d index", torch.tensor(1, dtype=torch.int32), (4,), dim=1)
    yield sample("whole", None, (4, 3))
    yield sample("broadcast", [3, 0, 3], ())
    yield sample("no rows", [], (0, 3))
    yield sample("empty rows", [1, 1], (2, 0), (4, 0))


def read_samples(dtype):
    for sample in row_samples(dtype):
        yield replace(sample, args=sample.args[:2])


def coordinate_samples(dtype):
    def sample(label, indices, shape=None, **kwargs):
        indices = torch.as_tensor(indices, dtype=torch.int64)
        tensor = values((3, 2, 2), dtype)
        shape = indices.shape[:-1] + tensor.shape[indices.shape[-1] :] if shape is None else shape
        return Sample(label, (tensor, indices, values(shape, dtype)), kwargs)

    yield sample("repeats", [[2, 1], [0, 0], [2, 1], [2, 0], [2, 1]])
    yield sample("dropped", [[1, 1], [-1, 0], [1, 2], [1, 1]], mode="drop")
    yield sample("wrapped", [[4], [-2], [0]], mode="wrap")
    yield sample("asserted", [[2, 0]], mode="assert")
    yield sample("batch of elements", [[[0, 1, 1], [2, 0, 1]], [[0, 1, 1], [1, 1, 0]]])
    yield sample("depth 0", torch.empty(2, 0))
    yield sample("broadcast", [[1], [1], [0]], ())
    yield sample("no entries", torch.empty(0, 2))


def scatter_nd_samples(dtype):
    for sample in coordinate_samples(dtype):
        tensor, indices, updates = sample.args
        yield replace(sample, args=(indices, updates, list(tensor.shape)))


def gather_samples(dtype):
    for sample in coordinate_samples(dtype):
        yield replace(sample, args=sample.args[:2])
    params = values((2, 3, 2), dtype)
    yield Sample("one coordinate", (params, torch.tensor([1, 2])))
    yield Sample("batch_dims", (params, torch.tensor([[[2], [2]], [[0], [1]]]), 1))
    indices = torch.tensor([[[1], [2], [0]], [[-1], [1], [1]]])
    yield Sample("filled", (params, indices, 2), {"mode": "drop", "fill_value": 1})


def select_samples(dtype, broadcasts=(1, 2)):
    def sample(label, cond):
        return Sample(label, (cond, values((3, 2, 2), dtype), values((3, 2, 2), dtype)))

    yield sample("elements", values((3, 2, 2), torch.bool))
    yield sample("rows", torch.tensor([True, False, True]))
    yield sample("scalar", torch.tensor(False))
    for side in broadcasts:
        args = list(sample("", torch.tensor([False, True, True])).args)
        args[side] = values((), dtype)
        yield Sample(f"broadcast {side}", tuple(args))
    if len(broadcasts) == 2:
        cond = values((3, 2), torch.bool)
        yield Sample("broadcast both", (cond, values((), dtype), values((), dtype)))
    empty = values((0, 2), dtype)
    yield Sample("empty", (values((0,), torch.bool), empty, empty.clone()))


def copy_samples(dtype):
    for shape in [(3, 2), (), (0, 2)]:
        yield Sample(f"{shape}", (values(shape, dtype),))


def concat_samples(dtype):
    yield Sample("three", tuple(values((rows, 2), dtype) for rows in (2, 0, 3)))
    yield Sample("one", (values((3,), dtype),))


def split_samples(dtype):
    yield Sample("three", (values((5, 2), dtype), [2, 0, 3]))
    yield Sample("one", (values((3,), dtype), [3]))


def segment_samples(dtype):
    """Values, an index, and a size that leaves some group empty."""

    def sample(label, index, shape, size=4, **kwargs):
        index = torch.tensor(index, dtype=torch.int64)
        return Sample(label, (values(shape, dtype), index, size), kwargs)

    yield sample("repeats", [3, 1, 3, 3, 0], (5, 3))
    yield sample("dropped", [2, -1, 4, 2], (4,), mode="drop")
    yield sample("wrapped", [5, -7, 2], (2, 3, 2), dim=-2, mode="wrap")
    yield sample("sorted", [0, 0, 2], (2, 3), dim=1, mode="assert")
    yield sample("no members", [], (0, 3))
    yield sample("no groups", [0, 1], (2, 3), 0, mode="drop")
    yield sample("empty rows", [1, 1], (2, 0))


def fused_samples(dtype, weighted):
    """Those of segment_samples, and some with a source and weights."""

    def sample(label, shape, source, heads=(), **kwargs):
        args = values(shape, dtype), torch.tensor([3, 1, 3, 3, 0]), 4
        args += (source and torch.tensor(source), values((5, *heads), dtype))
        return Sample(label, args if weighted else args[:4], kwargs)

    # No source is repeated within a group, where it would tie with itself.
    yield sample("sources", (3, 2, 2), [2, 2, 0, 1, 1], heads=[2])
    yield from segment_samples(dtype)
    yield sample("dropped sources", (3, 2), [2, -1, 3, 0, 0], mode="drop")
    if weighted:
        yield sample("a weight for each element", (5, 2), None, heads=[2])
    else:
        yield sample("sources on the last axis", (2, 3), [5, 0, -2, 0, 0], dim=1, mode="wrap")


def grouped_samples(dtype):
    for sample in fused_samples(dtype, weighted=True):
        rows = {"rows": len(sample.args[0])} if "sources" in sample.label else {}
        yield replace(sample, kwargs=sample.kwargs | rows)


def grouped_row_samples(dtype):
    for sample in segment_samples(dtype):
        updates, index, size = sample.args
        shape = list(updates.shape)
        shape[sample.kwargs.get("dim", 0)] = size
        yield replace(sample, args=(values(shape, dtype), index, updates, size))


def element_samples(dtype):
    def sample(label, index, shape=(3, 3), src_shape=None, **kwargs):
        index = torch.as_tensor(index, dtype=torch.int64)
        return Sample(
            label, (values(shape, dtype), index, values(src_shape or index.shape, dtype)), kwargs
        )

    yield sample("repeats", [[2, 0], [2, 1], [0, 0], [2, 1]], src_shape=(4, 3))
    yield sample("dropped", [[1, -1, 1], [3, 0, 0]], dim=-1, mode="drop")
    yield sample("wrapped", [[[4, -1], [1, 2]], [[0, 0], [3, 7]]], (2, 3, 3), dim=1, mode="wrap")
    yield sample(
        "expanded", torch.tensor([[[1], [1]], [[0], [2]]]).expand(2, 2, 3), (2, 3, 3), dim=1
    )


def element_read_samples(dtype):
    for sample in element_samples(dtype):
        yield replace(sample, args=sample.args[:2])


def vector_samples(dtype):
    yield Sample("repeats", (values((4, 3), dtype), torch.tensor([1, 3, 1]), values((3, 3), dtype)))
    arguments = values((2, 3), dtype), torch.tensor([2, -1, 2, 3]), values((2, 4), dtype)
    yield Sample("dropped", arguments, {"dim": -1, "mode": "drop"})


def tuple_samples(dtype):
    rows, columns = torch.tensor([[1], [-2]]), torch.tensor([0, -1, 0])
    yield Sample("repeats", (values((3, 2, 2), dtype), rows, columns, values((3, 2), dtype)))


def _spelled(function, loop, samples, dtypes, *fixed, **options):
    """A function of `functional`, with its arguments in the order and the words of the others."""
    name = "_".join(["functional", *fixed, function.__name__])
    in_place = 0 if name.endswith("_") else None

    def adapted(spelled):
        def call(x, index, *rest, dim=0, mode="assert"):
            return spelled(x, dim, index, *rest, *fixed, bounds=mode, **options)

        return call

    call, expected = adapted(function), adapted(loop)
    return Op(name, call, expected, samples, dtypes, in_place, computes=dtypes is not ALL_DTYPES)


def _reduces(reduce, dtypes):
    def function(values, index, size, source=None, weights=None, **options):
        return ti.segment_reduce(
            values, index, size, reduce, source=source, weights=weights, **options
        )

    loop = partial(segment_reference.reduce, reduce=reduce)
    samples = partial(fused_samples, weighted=reduce in ("sum", "mean"))
    return Op(f"segment_{reduce}", function, loop, samples, dtypes, computes=True)


def _positions(best):
    name, loop = f"segment_{best.__name__}", partial(segment_reference.positions, best=best)
    return Op(
        name, getattr(ti, name), loop, segment_samples, REDUCTIONS["max"], differentiable=False
    )


def _finite(logsumexp):
    """Differences of an empty group's -inf would be NaN."""
    return lambda *args, **options: logsumexp(*args, **options).clamp_min(-99)


def _grouped_mean():
    def function(values, index, size, source=None, weights=None, *, rows=0, dim=0, mode="raise"):
        source = source if source is None else ti.Groups(source, rows, mode=mode)
        options = {"dim": dim, "source": source, "weights": weights}
        return ti.segment_reduce(values, ti.Groups(index, size, mode=mode), None, "mean", **options)

    def loop(*args, rows=0, **options):
        return segment_reference.reduce(*args, reduce="mean", **options)

    return Op("grouped_mean", function, loop, grouped_samples, REDUCTIONS["sub"], computes=True)


def _grouped_rows(reduction):
    def function(x, index, v, size, *, dim=0, mode="raise"):
        return getattr(ti, f"inplace_{reduction}")(x, ti.Groups(index, size, mode=mode), v, dim=dim)

    def loop(x, index, v, size, **options):
        return reference.write_rows(x, index, v, reduction, **options)

    name, computes = f"grouped_{reduction}", reduction != "update"
    return Op(name, function, loop, grouped_row_samples, REDUCTIONS[reduction], computes=computes)


def _writes(name, reduction, loop, samples, in_place):
    loop = partial(loop, reduction=reduction)
    destination, computes = 0 if in_place else None, reduction != "update"
    return Op(name, getattr(ti, name), loop, samples, REDUCTIONS[reduction], destination, computes)


def _scatter_nd(indices, updates, shape, mode="raise"):
    return reference.scatter(torch.zeros(shape, dtype=updates.dtype), indices, updates, "add", mode)


def _select(cond, t, e):
    return reference.select(cond, t if t.dim() or e.dim() else t.expand(cond.shape), e)


def _concat(*tensors):
    rows = [row for tensor in tensors for row in tensor]
    return torch.stack(rows)


SEGMENT_OPS = [
    _reduces("sum", REDUCTIONS["add"]),
    _reduces("mean", REDUCTIONS["sub"]),
    _reduces("prod", REDUCTIONS["mul"]),
    _reduces("amin", REDUCTIONS["min"]),
    _reduces("amax", REDUCTIONS["max"]),
    _positions(np.argmax),
    _positions(np.argmin),
    *(
        Op(f"segment_{name}", function, loop, segment_samples, FLOATS, exact=False)
        for name, function, loop in [
            ("softmax", ti.segment_softmax, segment_reference.softmax),
            ("logsumexp", _finite(ti.segment_logsumexp), _finite(segment_reference.logsumexp)),
        ]
    ),
]
# These make their index a Groups.
GROUPED_OPS = [_grouped_mean(), _grouped_rows("update"), _grouped_rows("add")]
WRITE_AND_READ_OPS = [
    *(
        _writes(f"{alias}inplace_{reduction}", reduction, reference.write_rows, row_samples, alias)
        for reduction in ("update", "add", "sub")
        for alias in ("alias_", "")
    ),
    Op("alias_inplace_read", ti.alias_inplace_read, reference.read_rows, read_samples),
    *(
        _writes(
            f"tensor_scatter_{reduction}{end}",
            reduction,
            reference.scatter,
            coordinate_samples,
            end,
        )
        for reduction in REDUCTIONS
        for end in ("", "_")
    ),
    Op(
        "scatter_nd",
        ti.scatter_nd,
        _scatter_nd,
        scatter_nd_samples,
        REDUCTIONS["add"],
        computes=True,
    ),
    Op("gather_nd", ti.gather_nd, reference.gather, gather_samples),
    Op("select", ti.select, _select, select_samples),
    Op(
        "select_into_t",
        lambda cond, t, e: ti.select(cond, t, e, out=t),
        reference.select,
        partial(select_samples, broadcasts=[2]),
        destination=1,
    ),
    Op(
        "select_into_e",
        lambda cond, t, e: ti.select(cond, t, e, out=e),
        reference.select,
        partial(select_samples, broadcasts=[1]),
        destination=2,
    ),
    Op("deep_copy", ti.deep_copy, torch.clone, copy_samples),
    Op("concat", lambda *tensors: ti.concat(tensors), _concat, concat_samples),
    Op("split", ti.split, torch.split, split_samples),
]
# One for each way in which a spelling reaches the private operators.
SPELLED_OPS = [
    _spelled(functional.gather, element_reference.gather, element_read_samples, ALL_DTYPES),
    _spelled(functional.scatter_, element_reference.scatter, element_samples, ALL_DTYPES),
    *(
        _spelled(
            functional.scatter_reduce,
            element_reference.scatter,
            element_samples,
            dtypes,
            name,
            include_self=False,
        )
        for name, dtypes in [("amax", REDUCTIONS["max"]), ("prod", REDUCTIONS["mul"])]
    ),
    _spelled(
        functional.index_reduce,
        element_reference.write_rows,
        vector_samples,
        [*INTEGERS, *FLOATS, *COMPLEX],
        "mean",
    ),
    _spelled(
        functional.index_add_,
        partial(element_reference.write_rows, reduce="sum"),
        vector_samples,
        REDUCTIONS["add"],
    ),
    Op(
        "functional_index_put",
        lambda x, rows, columns, v: functional.index_put(x, (rows, None, columns), v, True),
        partial(element_reference.index_put, accumulate=True),
        tuple_samples,
        REDUCTIONS["add"],
        computes=True,
    ),
]
OPS = WRITE_AND_READ_OPS + SEGMENT_OPS + GROUPED_OPS + SPELLED_OPS
DIFFERENTIABLE_OPS = [op for op in OPS if op.differentiable]
IN_PLACE_OPS = [op for op in OPS if op.destination is not None]


def each(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)
