"""`torch_scatter`'s functions beside a loop over each group's members."""

import itertools
import math

import numpy as np
import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler
from refusals import refused
from table import values
from torch.testing import assert_close

import torch_inplace.torch_scatter as ts

COMBINE = {"sum": sum, "mul": math.prod, "min": min, "max": max}
SIZE = 5
# The shape of src, dim, and the shape of the index.
LAYOUTS = [
    ((7,), -1, (7,)),
    ((7, 3), 0, (7,)),
    ((2, 7, 3), -2, (7,)),
    ((2, 7, 3), 1, (2, 7)),
    ((2, 7, 3), 1, (1, 7)),
    ((7, 3), 0, (7, 3)),
    ((2, 3, 7), 2, (2, 1, 7)),
    ((0, 3), 0, (0,)),
]
each_layout = pytest.mark.parametrize(("shape", "dim", "index_shape"), LAYOUTS, ids=str)
each_dtype = pytest.mark.parametrize("dtype", [torch.float64, torch.int32], ids=str)


def groups_of(src, index, dim):
    """For each place in the result, the places of its members in `src`."""
    dim %= src.dim()
    index = index.view([1] * dim + [-1]) if index.dim() == 1 and index.numel() else index
    index = index[(...,) + (None,) * (src.dim() - index.dim())].expand(src.shape)
    shape = (*src.shape[:dim], SIZE, *src.shape[dim + 1 :])
    members = {place: [] for place in np.ndindex(shape)}
    for place in np.ndindex(src.shape):
        if index[place] >= 0:
            members[(*place[:dim], int(index[place]), *place[dim + 1 :])].append(place)
    return shape, members


def by_loop(src, index, dim, reduce, out=None):
    shape, members = groups_of(src, index, dim)
    result, positions = src.new_zeros(shape), torch.full(shape, src.shape[dim])
    for place, places in members.items():
        items = ([] if out is None else [out[place]]) + [src[each] for each in places]
        if reduce == "mean":
            total, count = sum(items), max(len(places), 1)
            result[place] = total / count if src.is_floating_point() else total // count
        elif items or reduce == "mul":
            result[place] = COMBINE[reduce](items)
        if reduce in ("min", "max") and (out is None or result[place] != out[place]):
            first = [each[dim] for each in places if src[each] == result[place]][:1]
            positions[place] = first[0] if first else src.shape[dim]
    return (result, positions) if reduce in ("min", "max") else result


def tied(shape, dtype):
    return torch.randint(-3, 4, shape).to(dtype)


@each_layout
@each_dtype
@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max"])
def test_any_index(shape, dim, index_shape, dtype, reduce, device):
    src, index = tied(shape, dtype), torch.randint(SIZE - 1, index_shape)
    function, expected = getattr(ts, f"scatter_{reduce}"), by_loop(src, index, dim, reduce)
    here = src.to(device), index.to(device), dim
    assert_same_trees(function(*here, dim_size=SIZE), expected)
    first = expected[0] if isinstance(expected, tuple) else expected
    used = int(index.max()) + 1 if index.numel() else 0
    assert_same_trees(ts.scatter(*here, reduce=reduce), first.narrow(dim, 0, used))
    start = tied(first.shape, dtype)
    out = start.to(device, copy=True)
    result = function(*here, out)
    assert (result[0] if isinstance(result, tuple) else result) is out
    assert_close(result, by_loop(src, index, dim, reduce, start), check_device=False)


@each_dtype
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(
    ("shape", "batch"),
    [((9,), ()), ((9, 2), ()), ((3, 9, 2), (3,)), ((3, 9), (1,)), ((2, 3, 9), (1, 3))],
    ids=str,
)
def test_sorted_indices_and_offsets(shape, batch, reduce, dtype, device):
    dim, src = len(batch), tied(shape, dtype)
    index = torch.randint(SIZE, (*batch, 9)).sort().values
    result = getattr(ts, f"segment_{reduce}_coo")(src.to(device), index.to(device), None, SIZE)
    assert_same_trees(result, by_loop(src, index, dim, reduce))

    # These leave entries out at both ends.
    indptr = torch.randint(1, 9, (*batch, SIZE + 1)).sort().values
    keys = (torch.arange(9)[:, None] >= indptr[..., None, :]).sum(-1) - 1
    keys[keys == SIZE] = -1
    expected, here = by_loop(src, keys, dim, reduce), (src.to(device), indptr.to(device))
    assert_same_trees(getattr(ts, f"segment_{reduce}_csr")(*here), expected)
    reduced = expected[0] if isinstance(expected, tuple) else expected
    out = torch.full_like(reduced, 9, device=device)
    assert ts.segment_csr(*here, out, reduce) is out
    assert_same_trees(out, reduced)

    spread = torch.full_like(src, 9)
    for place, places in groups_of(src, keys, dim)[1].items():
        for each in places:
            spread[each] = reduced[place]
    assert_same_trees(ts.gather_csr(out, here[1], torch.full_like(here[0], 9)), spread)
    assert ts.gather_csr(out, here[1]).shape[dim] == indptr.max()
    aligned = index[(...,) + (None,) * (src.dim() - index.dim())].expand(shape)
    assert_same_trees(ts.gather_coo(out, index.to(device)), reduced.gather(dim, aligned))


@each_layout
def test_composites(shape, dim, index_shape):
    src, index = values(shape, torch.float64), torch.randint(SIZE - 1, index_shape)
    result_shape, members = groups_of(src, index, dim)
    start = values(result_shape, torch.float64)
    softmax, log_softmax = (
        ts.scatter_softmax(src, index, dim),
        ts.scatter_log_softmax(src, index, dim),
    )
    std, biased = (ts.scatter_std(src, index, dim, None, SIZE, each) for each in (True, False))
    logsumexp, into = (
        ts.scatter_logsumexp(src, index, dim, out, SIZE) for out in (None, start.clone())
    )
    for place, places in members.items():
        if not places:
            assert (std[place], logsumexp[place], into[place]) == (0, 0, start[place])
            continue
        group, at = torch.stack([src[each] for each in places]), tuple(zip(*places, strict=True))
        assert_close((softmax[at], log_softmax[at]), (group.softmax(0), group.log_softmax(0)))
        assert_close(logsumexp[place], group.logsumexp(0))
        assert_close(into[place], group.logsumexp(0).logaddexp(start[place]))
        wanted = group.std(correction=min(len(group) - 1, 1)), group.std(correction=0)
        assert_close((std[place], biased[place]), wanted, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("index_shape", [(6,), (6, 2)], ids=str)
def test_gradients(index_shape):
    src = values((6, 2), torch.float64).requires_grad_()
    index, indptr = torch.tensor([0, 3, 3, 0, 3, 0]), torch.tensor([1, 3, 3, 5])
    index = index if len(index_shape) == 1 else torch.stack([index, 3 - index], 1)
    calls = [lambda x, r=r: ts.scatter(x, index, 0, None, SIZE, r) for r in [*COMBINE, "mean"]]
    calls += [
        lambda x, r=r: ts.scatter(x, index, 0, x[:4] * 0.9, None, r) for r in ("sum", "mean", "max")
    ]
    calls += [lambda x, r=r: ts.segment_csr(x, indptr, None, r) for r in ("sum", "mean", "min")]
    calls += [
        lambda x, f=f: f(x, index, 0)
        for f in (ts.scatter_softmax, ts.scatter_log_softmax, ts.scatter_logsumexp)
    ]
    calls += [
        lambda x: ts.scatter_logsumexp(x, index, 0, x[:4] * 2),
        lambda x: ts.gather_csr(x[:3], indptr),
    ]
    calls += [lambda x: ts.scatter_std(x, index // 3, 0)]
    for call in calls:
        assert torch.autograd.gradcheck(call, src)


@pytest.mark.parametrize("index", [[0, 0, 0], [[0, 0, 0], [0, 1, 0]]])
def test_ties_and_nan(index):
    src = torch.tensor([[5.0, 5, 1], [1, 2, torch.nan]], requires_grad=True)
    result, positions = ts.scatter_max(src, index)
    result[:, 0].sum().backward()
    assert positions[:, 0].tolist() == [0, 2] and result[1, 0].isnan()
    assert src.grad.tolist() == [[1, 0, 0], [0, 0, 1]]


def test_nothing_at_all():
    src, none = torch.ones(0, 0, 4, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    results = [ts.gather_coo(src, none), ts.gather_csr(src, none), ts.gather_csr(src, [0, 0])]
    for reduce in ("sum", "add", "mean", "min", "max"):
        results += [
            ts.scatter(src, none, 0, None, 0, reduce),
            ts.segment_coo(src, none, None, 0, reduce),
        ]
        results += [ts.segment_csr(src, none, None, reduce)]
    for result in results:
        assert result.shape == (0, 0, 4)
        result.backward(torch.ones_like(result))


def test_sixteen_bits_round_once():
    src, index = torch.ones(3000, 1, dtype=torch.bfloat16), torch.zeros(3000, dtype=torch.int64)
    assert (
        ts.scatter_mean(src, index, 0).item()
        == ts.scatter_mean(src, index, 0, src[:1] * 0).item()
        == 1
    )


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (
            IndexError,
            "index 3 at position 1 .* size 3$",
            lambda out: ts.scatter_sum([1.0, 2], [0, 3], out=out),
        ),
        (
            IndexError,
            "index -1 at position 1 .* size 3$",
            lambda out: ts.scatter_max([1.0, 2], [0, -1], out=out),
        ),
        (IndexError, "dim 1 .* src", lambda out: ts.scatter_sum([1.0], [0], 1, out)),
        (
            TypeError,
            "index must hold integers",
            lambda out: ts.scatter_sum([1.0], out[:1], out=out),
        ),
        (TypeError, "out must have the dtype", lambda out: ts.scatter_sum([1], [0], out=out)),
        (
            ValueError,
            "does not broadcast",
            lambda out: ts.scatter_sum([1.0, 2, 3], [0, 1], out=out),
        ),
        (ValueError, "out must have shape", lambda out: ts.segment_csr([1.0], [0, 1], out)),
        (
            ValueError,
            "indptr must never fall",
            lambda out: ts.segment_csr([1.0], [0, 1, 0, 1], out),
        ),
        (ValueError, "indptr holds 2", lambda out: ts.segment_csr([1.0], [0, 1, 1, 2], out)),
        (ValueError, "indptr has 1 groups", lambda out: ts.gather_csr([1.0, 2], [0, 1], out)),
        (ValueError, "dim_size", lambda out: ts.scatter([1.0], [0], dim_size=-1)),
        (ValueError, "reduce must be", lambda out: ts.scatter([1.0], [0], out=out, reduce="amax")),
    ],
)
def test_bad_input(error, words, call):
    out = values((3,))
    with refused(error, words, out):
        call(out)


class Everything(torch.nn.Module):
    def forward(self, src, index, indptr):
        wide = torch.stack([index, index.flip(0)], 1)
        results = [ts.scatter_std(src, index, 0, None, SIZE), ts.scatter_mean(src, index, 0)]
        for each, function in itertools.product(
            [index, wide], [ts.scatter_max, ts.scatter_logsumexp]
        ):
            results.append(function(src, each, 0, dim_size=SIZE))
        pooled = ts.segment_mean_csr(src, indptr)
        results += [ts.gather_csr(pooled, indptr), ts.scatter_softmax(src, index, 0)]
        return (
            results,
            ts.scatter_add(src, index, 0, src[:SIZE] * 2),
            ts.segment_min_coo(src, index.sort().values),
            ts.scatter_mean(src, wide, 0, src.repeat(2, 1)),
            ts.scatter_logsumexp(src, index, 0, src[:SIZE] * 2),
        )


def inputs():
    return values((9, 2)), torch.randint(SIZE, (9,)), torch.randint(10, (4,)).sort().values


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_compiled(backend):
    compiled, arguments = torch.compile(Everything(), backend=backend, fullgraph=True), inputs()
    assert_close(compiled(*arguments), Everything()(*arguments))


def test_exported():
    program, arguments = torch.export.export(Everything(), inputs()), inputs()
    assert_close(program.module()(*arguments), Everything()(*arguments))


def test_an_exported_out_may_be_longer_or_shorter_than_src():
    class Mean(torch.nn.Module):
        def forward(self, src, index):
            return ts.scatter_mean(src, index, 0, src.new_ones(SIZE, 2))

    members = {0: torch.export.Dim("members", min=2, max=1000)}
    program = torch.export.export(Mean(), inputs()[:2], dynamic_shapes=(members, members))
    for count in (3, 20):
        src, index = values((count, 2)), torch.randint(SIZE, (count,))
        expected = by_loop(src, index, 0, "mean", torch.ones(SIZE, 2))
        assert_close(program.module()(src, index), expected)


def test_traced_by_fx():
    def function(src, index):
        return ts.scatter_max(ts.scatter_softmax(src, index, 0), index, 0)[1]

    arguments = inputs()[:2]
    assert_close(torch.fx.symbolic_trace(function)(*arguments), function(*arguments))


@pytest.mark.usefixtures("fresh_compiler")
def test_compiled_on_members_that_a_mask_chose():
    def function(src, index):
        chosen = src[:, 0] > 0
        members = src[chosen], index[chosen], 0, None, SIZE
        return ts.scatter_max(*members), ts.scatter_mean(*members)

    compiled, arguments = torch.compile(function, backend="aot_eager", fullgraph=True), inputs()[:2]
    assert_close(compiled(*arguments), function(*arguments))
