"""What surrounds a compiled write gives eager's results, where Inductor alone would not."""

import contextlib

import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler
from quick_kernels import quick_kernels
from table import values

import torch_inplace as ti
from benchmarks.allocations import allocations
from torch_inplace import functional

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.compiles_slowly]

ROWS, NEVER = torch.tensor([1, 3, 1]), torch.tensor(False)


def scatter(x):
    ti.alias_inplace_add(x, ROWS, 1)


def select(x):
    ti.select(NEVER, x[1], x[0], out=x[1])


def shifted(write, x, other):
    write(x)
    x[1:] = x[:-1].clone()
    return x


def shifted_first(write, x, other):
    x[1:] = x[:-1].clone()
    write(x)


def a_copy_shifted(write, x, other):
    y = ti.inplace_add(x, ROWS, 1)
    y[1:] = y[:-1].clone()
    return y


def shifted_between_products(write, x, other):
    y = x * 2
    write(y)
    before = y @ other
    y[1:] = y[:-1] * 2
    return y @ before


def added_to_its_mirror(write, x, other):
    write(x)
    x.add_(x.flip(0))


def mirrored_beside_an_overwrite(write, x, other):
    write(x)
    mirrored = x + x.flip(0)
    x.mul_(2)
    return mirrored


def snapshot_between_writes(write, x, other):
    write(x)
    other.copy_(x)
    write(x)


def snapshot_before_an_overwrite(write, x, other):
    write(x)
    other.copy_(x)
    x.add_(1)


def snapshot_first(write, x, other):
    other[0:] = x[0:]
    write(x)


CASES = [
    shifted,
    shifted_first,
    a_copy_shifted,
    shifted_between_products,
    added_to_its_mirror,
    mirrored_beside_an_overwrite,
    snapshot_between_writes,
    snapshot_before_an_overwrite,
    snapshot_first,
]


@pytest.mark.parametrize(
    ("write", "dynamic"),
    [
        (scatter, False),
        pytest.param(select, False, marks=pytest.mark.long),
        pytest.param(scatter, True, marks=pytest.mark.long),
    ],
)
def test_assignments_and_snapshots_around_a_write(write, dynamic):
    def function(pairs):
        return [case(write, *pair) for case, pair in zip(CASES, pairs, strict=True)]

    # Whole numbers, so that no product depends on the order of its sums.
    ours = [[torch.randint(9, (8, 8)).float() for _ in range(2)] for _ in CASES]
    theirs = [[tensor.clone() for tensor in pair] for pair in ours]
    actual = torch.compile(function, dynamic=dynamic, fullgraph=True)(ours)
    wrong = []
    for case, *results in zip(CASES, actual, ours, function(theirs), theirs, strict=True):
        try:
            assert_same_trees(results[:2], results[2:])
        except AssertionError:
            wrong.append(case.__name__)
    assert wrong == []


@pytest.mark.parametrize(
    ("add", "context"),
    [
        (functional.index_add_, contextlib.nullcontext),
        (torch.Tensor.index_add_, ti.enable),
    ],
    ids=["ours", "enable"],
)
def test_a_read_that_is_fused_with_earlier_work_still_follows_the_write(add, context):
    def function(x, column):
        total = x.cumsum(0)
        earlier = x * column
        add(total, 0, ROWS, x[:3])
        # One flat loop, which Inductor reshapes in order to fuse it with the broadcast.
        return earlier, total * x

    args = torch.arange(8.0).view(4, 2), torch.arange(4.0).view(4, 1)
    with context():
        actual = torch.compile(function, fullgraph=True)(*args)
    assert_same_trees(actual, function(*args))


def test_harmless_overwrites_cost_no_copy():
    def function(decayed, indexed, padded, v):
        for x in (decayed, indexed, padded):
            ti.alias_inplace_add(x, ROWS, v)
        decayed.mul_(0.5)
        indexed[ROWS[:1]] = v[:1]
        padded[0] = v[0]

    ours = [*(values((512, 8)) for _ in range(3)), values((3, 8))]
    theirs = [tensor.clone() for tensor in ours]
    compiled = torch.compile(function, fullgraph=True)
    compiled(*ours)
    function(*theirs)
    assert_same_trees(ours, theirs)
    assert allocations(lambda: compiled(*ours)).total < ours[0].nbytes / 10


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_overlapping_inputs_may_move(context):
    def function(written, read):
        ti.alias_inplace_add(written, 0, 100)
        return ti.deep_copy(read)

    compiled = torch.compile(function, dynamic=False, fullgraph=True)
    # With the caches on, since they do not tell the offsets apart either.
    with (
        context(),
        torch._inductor.config.patch(fx_graph_cache=True),
        torch._functorch.config.patch(enable_autograd_cache=True),
    ):
        for a, b in [(2, 3), (4, 3), (2, 3)]:
            ours, theirs = torch.arange(10.0), torch.arange(10.0)
            actual = compiled(ours[a : a + 4], ours[b : b + 4])
            expected = function(theirs[a : a + 4], theirs[b : b + 4])
            assert_same_trees((actual, ours), (expected, theirs))


@pytest.mark.parametrize("enabled", [False, True])
def test_inputs_may_come_to_overlap(enabled):
    def function(written, read, rows, scale):
        write = torch.Tensor.index_add_ if enabled else functional.index_add_
        write(written, 0, rows, read[:2] * scale)
        return read + 1

    compiled, rows = torch.compile(function, fullgraph=True), torch.tensor([0, 1])
    with ti.enable() if enabled else contextlib.nullcontext():
        for shares, scale in [(False, 2.0), (False, 3.0), (True, 2.0), (False, 4.0)]:
            found = []
            for call in (compiled, function):
                x = torch.arange(6.0)
                found.append((call(x[1:5], (x if shares else x.clone())[:4], rows, scale), x))
            assert_same_trees(*found)


@torch.compiler.nested_compile_region
def product(a, b):
    return ti.inplace_add(a, [0], 1) * b


@torch.compiler.nested_compile_region
def tripled(a):
    return ti.inplace_add(a, [0], 1) * 3


def regions_that_save_their_operands(x):
    a = x * x
    b = x * a
    return (product(a, b) + product(b, a)) * a


def regions_that_share_a_gradient(x):
    a = ti.inplace_add(x, [0], 1)
    b = ti.inplace_add(a * a, [1], 1)
    return (tripled(a) + tripled(b * b)) * 2


@pytest.mark.parametrize(
    "function", [regions_that_save_their_operands, regions_that_share_a_gradient]
)
def test_two_calls_of_a_region_keep_their_gradients(function):
    x = torch.arange(4.0).requires_grad_()
    with quick_kernels():
        actual = torch.autograd.grad(torch.compile(function, fullgraph=True)(x).sum(), x)
    assert_same_trees(actual, torch.autograd.grad(function(x).sum(), x))
