"""Beside the real torch_scatter, where that is installed, as it is after `make bench`."""

import re
from pathlib import Path

import pytest
import torch
from table import values
from torch.testing import assert_close

import torch_inplace.torch_scatter as ours

real = pytest.importorskip("torch_scatter")
if "inplace" in real.__version__:
    pytest.skip("this torch_scatter is the stand-in", allow_module_level=True)

INF, NAN, T = torch.inf, torch.nan, torch.tensor


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize("batch", [(), (2,)], ids=["vector", "batched"])
def test_values_and_gradients_agree(name, batch):
    src = values((*batch, 4 if "gather" in name else 30, 3), torch.float64).requires_grad_()
    index = torch.tensor([0, 9, 9, 20, 30] if name.endswith("csr") else [0, 1, 3] * 10).sort()[0]
    index = index.repeat(*batch, 1)
    options = {"dim": len(batch)} if name.startswith("scatter") else {}
    found = []
    for package in (ours, real):
        result = getattr(package, name)(src, index, **options)
        first = result[0] if isinstance(result, tuple) else result
        # The real package's gradient is NaN throughout an empty group, which reaches no member.
        found.append((result, torch.autograd.grad(first.square().sum(), src)))
    assert_close(*found)


def one_group(function, members, dtype=torch.float32, **options):
    src = torch.tensor(members, dtype=dtype)
    return function(src, torch.zeros(len(members), dtype=torch.int64), **options)


def gradient(function, members):
    src = torch.tensor(members, requires_grad=True)
    return torch.autograd.grad(function(src, torch.tensor([0, 0])).sum(), src)[0]


def longer_out(package):
    try:
        return package.scatter_sum(torch.ones(1, 1), torch.tensor([0]), 0, torch.zeros(1, 2))[0]
    except ValueError:
        return torch.tensor([-1])


def falling_offsets(package):
    try:
        return package.segment_csr(torch.ones(2), torch.tensor([0, 2, 1, 2]))
    except ValueError:
        return torch.tensor([-1])


# By the first cell of each row of the manual's table: the call, the real result, and ours.
DIFFERENCES = {
    "a 16-bit mean": (lambda p: one_group(p.scatter_mean, [6e4, 6e4], torch.half), [INF], [6e4]),
    "`scatter_std` of equal": (lambda p: gradient(p.scatter_std, [2.0, 2]), [NAN, NAN], [0, 0]),
    "`scatter_std` of narrow": (
        lambda p: one_group(p.scatter_std, [100, 100], torch.int8).round(),
        [181],
        [0],
    ),
    "a group of only -inf in `scatter_logsumexp`": (
        lambda p: one_group(p.scatter_logsumexp, [-INF]),
        [0],
        [-INF],
    ),
    "a group of only -inf in `scatter_log_softmax`": (
        lambda p: one_group(p.scatter_log_softmax, [-INF], eps=0),
        [NAN],
        [-INF],
    ),
    "a group of only -inf in `scatter_softmax`": (
        lambda p: one_group(p.scatter_softmax, [-INF]),
        [NAN],
        [0],
    ),
    "a NaN in min or max": (lambda p: one_group(p.scatter_max, [1, NAN])[0], [1], [NAN]),
    "a group of only the dtype's lowest": (
        lambda p: torch.cat(one_group(p.scatter_max, [-128], torch.int8)),
        [0, 1],
        [-128, 0],
    ),
    "a negative mean of integers": (
        lambda p: one_group(p.segment_mean_coo, [-1, -2], torch.int64),
        [-1],
        [-2],
    ),
    "an `out` that is longer": (longer_out, [1, 0], [-1]),
    "`scatter_logsumexp(out=...)`": (
        lambda p: one_group(p.scatter_logsumexp, [0], out=torch.tensor([0.0, 5]))[1:] == 5,
        [0],
        [1],
    ),
    "the gradient of `scatter_mul`": (lambda p: gradient(p.scatter_mul, [0.0, 3]), [0, 0], [3, 0]),
    "`segment_sum_coo` into an `out`": (
        lambda p: p.segment_sum_coo(T([1.0]), T([1]), T([10.0, 20])),
        [10, 11],
        [10, 21],
    ),
    "a position in `segment_max_coo`": (
        lambda p: p.segment_max_coo(T([5.0, 1]), T([0, 1]), T([0.0, 9]))[1],
        [0, 0],
        [0, 2],
    ),
    "`scatter_mean` or": (lambda p: p.scatter_mean(T([1.0, 2, 3]), T([0])), [6], [2]),
    "a `src` with no elements": (lambda p: one_group(p.scatter_mul, [], dim_size=1), [0], [1]),
    "a bad index": (falling_offsets, [2, 0, 1], [-1]),
}


@pytest.mark.parametrize("case", DIFFERENCES)
def test_a_difference(case):
    call, *expected = DIFFERENCES[case]
    found = [call(package).double() for package in (real, ours)]
    assert_close(found, [torch.tensor(each).double() for each in expected], equal_nan=True)


def test_the_manual_lists_those_differences():
    page = (Path(__file__).parents[2] / "docs/migrating.md").read_text("utf-8")
    table = page.partition("| Case | torch_scatter | Ours |\n|---|---|---|\n")[2].partition("\n\n")[
        0
    ]
    rows = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)
    assert len(rows) == len(DIFFERENCES)
    assert all(any(row.startswith(case) for row in rows) for case in DIFFERENCES)
