"""The operators on segments, as scatters and gathers. csrc/core/segments.h has their rules."""

from typing import Any

from torch_inplace._onnx.translations import Address, gather, scatter, zero_or_failure
from torch_inplace._onnx.values import (
    Type,
    Value,
    check_dtype,
    expand,
    integers,
    length_of,
    op,
    product_of_sizes,
    reshape,
    scalar,
    tile,
    typed,
    up_to,
)

_HALVES = (Type.FLOAT16, Type.BFLOAT16)


def _vector(size: Any) -> Value:
    return op.Reshape(scalar(size, Type.INT64), [1])


def _keys(index: Value, offsets: Value, count: Value, mode: str) -> Value:
    """Each entry's row, or `count` if it is dropped. A bad one fails the run."""
    mode = mode if offsets is None else "drop"
    rows = typed(up_to(count), Type.INT64, 1)
    return Address(rows, index, None, 0, 0, False, mode, from_end=False).keys


class _Segments:
    """A call's members, as [outer, entries, inner] and in their wide dtype."""

    def __init__(self, values: Value, *edges: Any) -> None:
        index, offsets, _, source, source_offsets, _, size, dim, mode = edges
        check_dtype(values)
        rank = len(values.shape)
        self._values, self._dim, self._size = values, dim % rank, _vector(size)
        self.dtype = Type.FLOAT if values.dtype in _HALVES else values.dtype
        self._outer = product_of_sizes(values, 0, self._dim)
        self._inner = product_of_sizes(values, self._dim + 1, rank)
        rows, keys = length_of(values, self._dim), _keys(index, offsets, self._size, mode)
        self.members = typed(reshape(values, self._outer, rows, self._inner), self.dtype, 3)
        if source is not None:
            sources = typed(_keys(source, source_offsets, rows, mode), Type.INT64, 1)
            self.members = self._read(self.members, sources)
            keys = op.Where(op.Equal(sources, rows), self._size, keys)
        self.keys = typed(keys, Type.INT64, 1)

    @staticmethod
    def _read(rows: Value, keys: Value) -> Value:
        return typed(gather(rows, 0, keys, None, 1, 0, False, "drop"), rows.dtype, 3)

    def spread(self, of_groups: Value, dtype: Type | None = None) -> Value:
        return self._read(typed(of_groups, dtype or self.dtype, 3), self.keys)

    def reduce(self, members: Value, name: str, dtype: Type | None = None, empty: int = 0) -> Value:
        dtype = dtype or self.dtype
        shape = op.Concat(self._outer, self._size, self._inner, axis=0)
        start = typed(expand(scalar(empty, dtype), dtype, shape), dtype, 3)
        address = self.keys, None, 1, 0, False, "drop"
        return scatter(start, typed(members, dtype, 3), f"fresh_{name}", *address)

    def unfold(self, folded: Value, dtype: Type | None = None) -> Value:
        values, dim = self._values, self._dim
        sizes = op.Shape(values, end=dim), length_of(folded, 1), op.Shape(values, start=dim + 1)
        return op.Cast(reshape(folded, *sizes), to=dtype or values.dtype)


def _positions(segments: _Segments, name: str) -> Value:
    members, best = segments.members, segments.spread(segments.reduce(segments.members, name))
    if segments.dtype.is_floating_point():
        is_best = op.Or(op.Equal(members, best), op.IsNaN(members))
    else:
        is_best = op.Equal(op.Cast(members, to=Type.INT64), op.Cast(best, to=Type.INT64))
    entries = length_of(members, 1)
    numbers = op.Where(is_best, op.Unsqueeze(up_to(entries), [1]), entries)
    return segments.reduce(numbers, "min", Type.INT64, empty=-1)


def _mean(segments: _Segments, totals: Value) -> Value:
    ones = expand(scalar(1, Type.INT64), Type.INT64, op.Shape(segments.members))
    counts = op.Max(segments.reduce(ones, "add", Type.INT64), integers(1))
    if segments.dtype.is_floating_point() or segments.dtype == Type.UINT64:
        return op.Div(totals, op.Cast(counts, to=segments.dtype))
    totals = op.Cast(totals, to=Type.INT64)
    # Div rounds toward zero, and a mean rounds down.
    quotients = op.Div(totals, counts)
    return op.Sub(quotients, op.Cast(op.Less(totals, op.Mul(quotients, counts)), to=Type.INT64))


def segment_reduce(values: Value, weights: Value, reduce: str, *edges: Any) -> Value:
    segments = _Segments(values, *edges)
    if reduce.startswith("arg"):
        return segments.unfold(_positions(segments, reduce.removeprefix("arg")), Type.INT64)
    members = segments.members
    if weights is not None:
        rank, head_rank = len(values.shape), len(weights.shape)
        entries, heads = length_of(weights, 0), product_of_sizes(weights, 1, head_rank)
        factors = op.Cast(reshape(weights, entries, heads, integers(1)), to=segments.dtype)
        by_head = reshape(members, entries, heads, product_of_sizes(values, head_rank, rank))
        combine = op.And if segments.dtype == Type.BOOL else op.Mul
        members = reshape(combine(factors, by_head), op.Shape(members))
    totals = segments.reduce(
        members, "add" if reduce == "mean" else reduce, empty=int(reduce == "mul")
    )
    return segments.unfold(_mean(segments, totals) if reduce == "mean" else totals)


def segment_softmax(values: Value, logsumexp: bool, *edges: Any) -> Value:
    segments = _Segments(values, *edges)
    zero, one = (scalar(number, segments.dtype) for number in (0, 1))
    largest = segments.reduce(segments.members, "max")
    shifts = op.Where(op.IsInf(largest), zero, largest)
    terms = op.Exp(op.Sub(segments.members, segments.spread(shifts)))
    totals = segments.reduce(terms, "add")
    if logsumexp:
        return segments.unfold(op.Add(shifts, op.Log(totals)))
    divisors = op.Where(op.Equal(totals, zero), one, op.Add(totals, op.Sub(totals, totals)))
    divisors = segments.spread(divisors)
    # Only a dropped entry has a divisor of zero.
    return segments.unfold(op.Where(op.Equal(divisors, zero), zero, op.Div(terms, divisors)))


def _running_counts(places: Value, count: Value) -> Value:
    """For each row of `places`, how many of them are at most 0, 1, and so on up to `count`."""
    one = op.Unsqueeze(integers(1), [0])
    zeros = tile(op.Sub(one, one), length_of(places, 0), op.Add(count, 1))
    ones = tile(one, op.Shape(places))
    return op.CumSum(op.ScatterElements(zeros, places, ones, axis=1, reduction="add"), 1)


def _grouping(keys: Value, count: Value) -> tuple[Value, ...]:
    """What a Groups keeps, from keys in which `count` stands for a dropped entry."""
    ends = op.Slice(op.Squeeze(_running_counts(op.Unsqueeze(keys, [0]), count), [0]), [0], [-1])
    # TopK needs an item, so a spare one sorts last. Its sort is stable.
    padded = op.Concat(keys, count, axis=0)
    order = op.Slice(op.TopK(padded, length_of(padded, 0), largest=0)[1], [0], [-1])
    parts = (
        op.Where(op.Equal(keys, count), integers(-1), keys),
        op.Concat(integers(0), ends, axis=0),
        order,
    )
    return tuple(op.Cast(part, to=Type.INT32) for part in parts)


def group(index: Value, size: Any, mode: str) -> tuple[Value, ...]:
    return _grouping(_keys(index, None, _vector(size), mode), _vector(size))


def group_offsets(
    offsets: Value, entries: Any, of_bags: bool, has_end: bool, _: str
) -> tuple[Value, ...]:
    last, length = len(offsets.shape) - 1, _vector(entries)
    rows = product_of_sizes(offsets, 0, last)
    listed = reshape(op.Cast(offsets, to=Type.INT64), rows, length_of(offsets, last))
    starts, ends = (tile(op.Unsqueeze(n, [0]), rows, integers(1)) for n in (integers(0), length))
    listed = listed if has_end else op.Concat(listed, ends, axis=1)
    groups = op.Sub(length_of(listed, 1), 1)

    in_turn = op.Concat(starts, listed, ends, axis=1)
    steps = op.Sub(op.Slice(in_turn, [1], [2**62], [1]), op.Slice(in_turn, [0], [-1], [1]))
    valid = op.GreaterOrEqual(steps, 0)
    if of_bags:
        starts_at_zero = op.Or(op.Equal(op.Slice(listed, [0], [1], [1]), 0), op.Equal(groups, 0))
        valid = op.And(valid, starts_at_zero)
    listed = op.Add(listed, zero_or_failure(valid))

    own = op.Sub(op.Slice(_running_counts(listed, length), [0], [-1], [1]), 1)
    is_member = op.And(op.GreaterOrEqual(own, 0), op.Less(own, groups))
    earlier, count = op.Unsqueeze(op.Mul(up_to(rows), groups), [1]), op.Mul(rows, groups)
    return _grouping(op.Reshape(op.Where(is_member, op.Add(own, earlier), count), [-1]), count)
