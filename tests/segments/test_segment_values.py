"""What the test table's samples leave out: awkward values, large graphs and refusals."""

import math
from functools import partial

import numpy as np
import pytest
import segment_reference as plain
import torch
from reference import HALVES, assert_same_bits
from refusals import refused
from table import FLOATS, SEGMENT_OPS, each, values

import torch_inplace as ti

INF, NAN = math.inf, math.nan


def graph(nodes, edges, device="cpu"):
    """Hubs, empty groups and padding."""
    index = (torch.rand(edges) ** 4 * (nodes - 2)).long()
    source = torch.randint(nodes, (edges,))
    index[::97], source[::89] = -1, nodes
    return index.to(device), source.to(device)


def test_empty_groups(device):
    x, index = torch.tensor([-3.0], device=device), [1]
    for reduce, empty in [("sum", 0), ("mean", 0), ("prod", 1), ("min", 0), ("max", 0)]:
        assert_same_bits(ti.segment_reduce(x, index, 3, reduce), torch.tensor([empty, -3.0, empty]))
    assert ti.segment_argmin(x, index, 3).tolist() == [-1, 0, -1]
    assert ti.segment_logsumexp(x, index, 3).tolist() == [-INF, -3, -INF]


def test_the_size_that_is_left_out():
    assert ti.segment_reduce([1, 2], [3, 0]).tolist() == [2, 0, 0, 1]
    assert ti.segment_reduce([1, 2], ti.Groups([1, 0], 3)).tolist() == [2, 1, 0]
    assert ti.segment_reduce([1, 2], np.uint64([1, 1])).tolist() == [0, 3]
    assert ti.segment_reduce([1, 2], [-1, -5], mode="drop").shape == (0,)
    assert ti.segment_argmax(torch.ones(0, 2), []).shape == (0, 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_triple_of_awkward_values(dtype, device, instruction_set):
    awkward = torch.tensor([0.0, -0.0, 1.5, -3.0, INF, -INF, NAN, torch.finfo(dtype).max])
    awkward[-1] = 2.0**15
    x = torch.cartesian_prod(*[awkward] * 3).T.to(device, dtype)
    # As one group of wide rows, and as many groups of single numbers.
    many = torch.arange(x.shape[1], device=device).repeat(3)
    for x_, index in [(x, many[:3] * 0), (x.flatten(), many)]:
        for reduce in plain.STEPS:
            expected = plain.reduce(x_, index, None, reduce=reduce)
            assert_same_bits(ti.segment_reduce(x_, index, None, reduce), expected, any_nan=True)
        for function, best in [(ti.segment_argmax, np.argmax), (ti.segment_argmin, np.argmin)]:
            assert_same_bits(function(x_, index), plain.positions(x_, index, None, best=best))
        expected = plain.logsumexp(x_, index, None)
        torch.testing.assert_close(ti.segment_logsumexp(x_, index).cpu(), expected, equal_nan=True)


def test_a_mean_divides_once_and_integers_round_down(device):
    ones = torch.ones(70_000, dtype=torch.float16, device=device)
    assert ti.segment_reduce(ones, torch.zeros_like(ones).long(), 1, "mean").item() == 1
    x = torch.tensor([-1, -2, 1, 2] + [0] * 299 + [-1], dtype=torch.int8, device=device)
    assert ti.segment_reduce(x, [0, 0, 1, 1] + [2] * 300, 3, "mean").tolist() == [-2, 1, -1]


@pytest.mark.parametrize("dtype", HALVES)
def test_16_bit_values_take_float32_weights(dtype, device):
    index, source = graph(20, 500, device)
    x, weights = values((20, 3, 4), dtype).to(device), values((500, 3)).to(device)
    expected = plain.reduce(x, index, 20, source, weights, reduce="mean", mode="drop")
    for form in (weights, weights.tolist(), weights.cpu().numpy()):
        result = ti.segment_reduce(x, index, 20, "mean", source=source, weights=form, mode="drop")
        assert_same_bits(result, expected)


def test_autocast_widens_weights_and_never_narrows_them(device):
    x, weights, index = values((4, 2)).to(device), values((4,)).to(device), [1, 0, 1, 1]
    low, low_weights = x.bfloat16(), weights.bfloat16()
    expected = [
        ti.segment_reduce(x, index, weights=low_weights.float()),
        ti.segment_reduce(low, index, weights=weights),
    ]
    with torch.autocast(device, torch.bfloat16):
        assert_same_bits(ti.segment_reduce(x, index, weights=low_weights), expected[0])
        assert_same_bits(ti.segment_reduce(low, index, weights=weights), expected[1])


def test_softmax_at_its_edges(device):
    x = torch.tensor([-INF, -INF, 1e4, -INF, 1e4, NAN, NAN, 0], device=device, requires_grad=True)
    shares = ti.segment_softmax(x, [0, 0, 1, 1, 1, -1, 2, 2], mode="drop")
    assert_same_bits(shares, torch.tensor([0, 0, 0.5, 0, 0.5, 0, NAN, NAN]), any_nan=True)
    totals = ti.segment_logsumexp(x, [0, 0, 1, 1, 1, -1, -1, 2], mode="drop")
    assert torch.autograd.grad(totals.sum(), x)[0].tolist() == [0, 0, 0.5, 0, 0.5, 0, 0, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("width", "edges"), [(1, 9000), (3, 6000), (24, 3000), (200, 1500)])
def test_a_graph_gives_one_result_however_it_is_run(width, edges, dtype, device, set_threads):
    nodes = edges // 8
    index, source = graph(nodes, edges, device)
    x, v, w = (values(s, dtype).to(device) for s in [(nodes, width), (edges, width), (edges,)])
    kept = ti.Groups(index, nodes, mode="drop"), ti.Groups(source, nodes, mode="drop")

    def results(index, source):
        reduce = partial(ti.segment_reduce, index=index, size=nodes, mode="drop")
        leaves = [tensor.clone().requires_grad_() for tensor in (x, v, w)]
        found = [
            reduce(leaves[0], reduce="mean", source=source, weights=leaves[2]),
            reduce(leaves[0], reduce="amax", source=source),
            ti.segment_softmax(leaves[1], index, nodes, mode="drop"),
            ti.segment_logsumexp(leaves[1], index, nodes, mode="drop").clamp_min(-9),
        ]
        gradients = torch.autograd.grad(found, leaves, [each.detach() for each in found])
        return [ti.segment_argmax(v, index, nodes, mode="drop"), *found, *gradients]

    set_threads(1)
    first = results(index, source)
    assert_same_bits(first[0], plain.positions(v, index, nodes, best=np.argmax, mode="drop"))
    assert_same_bits(first[1], plain.reduce(x, index, nodes, source, w, reduce="mean", mode="drop"))
    assert_same_bits(first[2], plain.reduce(x, index, nodes, source, reduce="amax", mode="drop"))
    torch.testing.assert_close(first[3].cpu(), plain.softmax(v, index, nodes, mode="drop"))
    for threads, edges in [(2, kept), (3, (index, kept[1])), (7, (kept[0], source)), (1, kept)]:
        set_threads(threads)
        for result, expected in zip(results(*edges), first, strict=True):
            assert_same_bits(result, expected)


@each(SEGMENT_OPS)
@pytest.mark.parametrize("bad", [-1, 4, 2**63 - 1])
def test_an_index_out_of_range(op, bad, device):
    sample = op.samples(device=device)[0]
    sample.args[1][2] = bad
    with refused(IndexError, f"index {bad} at position 2 .* size 4"):
        op(sample)


X, INDEX = torch.ones(3, 2), [0, 1, 0]
REFUSALS = [
    (IndexError, "source index 3 at position 1 .* size 3", {"source": [0, 3, 0]}),
    (
        IndexError,
        "source index -1 at position 2",
        {"source": [0, 0, -1], "index": ti.Groups(INDEX, 2)},
    ),
    (IndexError, "index 1 at position 1", {"values": X[:, :0], "size": 1}),
    (IndexError, "dim 2 is out of range", {"dim": 2}),
    (IndexError, r"dim 0 .* shape \[\]", {"values": 1.0}),
    (ValueError, "index has length 3, but the values.* length 2 on axis 1", {"dim": 1}),
    (ValueError, "index has length 3, but source has length 2", {"source": [0, 1]}),
    (ValueError, r"index must be a vector, but has shape \[3, 1\]", {"index": [[0], [1], [0]]}),
    (ValueError, "size is 3, but the Groups has size 2", {"index": ti.Groups(INDEX, 2), "size": 3}),
    (ValueError, "Groups has size 2, .* length 3", {"source": ti.Groups(INDEX, 2)}),
    (ValueError, "size must not be negative", {"size": -1}),
    (ValueError, "at most 2147483647 groups", {"index": [0, 2**63 - 1, 0]}),
    (ValueError, 'reduce must be "sum", .* not "add"', {"reduce": "add"}),
    (ValueError, 'mode must be .* not "clip"', {"mode": "clip"}),
    (ValueError, "weights go only with", {"reduce": "amax", "weights": [1, 1, 1]}),
    (ValueError, "weights need dim=0", {"values": X.T, "dim": 1, "weights": [1, 1, 1]}),
    (ValueError, r"shape \[3, 1\], .* \[3, 2\]; .* squeeze", {"weights": torch.ones(3, 1)}),
    (ValueError, r"weights have shape \[\]", {"weights": 2.0}),
    (TypeError, "torch.float32 .* torch.float64", {"weights": torch.ones(3).double()}),
    (TypeError, "integers, not torch.float32", {"source": torch.zeros(3)}),
]


@pytest.mark.parametrize(("error", "words", "changes"), REFUSALS, ids=lambda case: str(case)[:30])
def test_refusals(error, words, changes):
    with refused(error, words):
        ti.segment_reduce(**{"values": X, "index": INDEX} | changes)
