"""`max_norm`, `scale_grad_by_freq` and `padding_idx`, beside PyTorch and beside the plain loop."""

import itertools
from functools import partial

import pytest
import torch
from compiling import fresh_compiler as fresh_compiler
from reference import assert_same_bits
from refusals import refused
from table import FLOATS, values
from torch.testing import assert_close

from benchmarks.allocations import allocations
from torch_inplace import functional as F

MODES = [None, "sum", "mean", "max"]
each_mode = pytest.mark.parametrize("mode", MODES)
each_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def look_up(index, table, mode, home=F, **options):
    """With no mode, it reads rows. With one, the rows of `index` are bags."""
    if mode is None:
        return home.embedding(index, table, **options)
    return home.embedding_bag(index, table, mode=mode, **options)


@each_mode
@each_dtype
@pytest.mark.parametrize("norm_type", [2, 1, 2.5, torch.inf])
def test_max_norm_leaves_pytorchs_table(mode, dtype, norm_type):
    for width in (3, 70):
        table, index = values((40, width), dtype), torch.randint(30, (12, 4))
        limit = table.double().norm(norm_type, dim=1).median().item()
        options = {"max_norm": limit, "norm_type": norm_type, "padding_idx": int(index[0, 0])}
        ours, theirs = table.clone().requires_grad_(), table.clone().requires_grad_()
        result = look_up(index, ours, mode, **options)
        look_up(index, theirs, mode, torch.nn.functional, **options)
        assert_same_bits(ours, theirs)
        assert ours.is_leaf and not torch.equal(ours, table)
        plain = look_up(index, theirs, mode, padding_idx=options["padding_idx"])
        assert_same_bits(result, plain)
        assert_same_bits(
            *(torch.autograd.grad(r.sum(), t)[0] for r, t in [(result, ours), (plain, theirs)])
        )


def test_max_norm_of_complex_strided_and_non_finite_rows():
    special = torch.tensor([[torch.inf, 1], [torch.nan, 9], [-0.0, 0], [-0.0, 7]])
    for table in (values((4, 5), torch.complex64), values((5, 4)).T, special):
        theirs, index = table.clone(), torch.arange(4)
        F.embedding(index, table, max_norm=torch.tensor(1.5))
        torch.nn.functional.embedding(index, theirs, max_norm=1.5)
        assert_same_bits(table, theirs, any_nan=True)


@each_mode
@pytest.mark.parametrize(("bounds", "changed"), [("drop", [1]), ("wrap", [1, 2, 4])])
def test_max_norm_follows_bounds(mode, bounds, changed, device):
    table = torch.full((5, 1), 4.0, device=device)
    look_up([[1, -1, 7, 1]], table, mode, max_norm=2, bounds=bounds)
    assert table.flatten().tolist() == [2 if row in changed else 4 for row in range(5)]


BAG = {"input": [0, 1], "offsets": [0]}


@pytest.mark.parametrize(
    ("error", "words", "arguments"),
    [
        (IndexError, "index 3 at position 1", {"input": [0, 3]}),
        (IndexError, "padding_idx 3", {"input": [0], "padding_idx": 3}),
        (TypeError, "sparse", {"input": [0], "sparse": "yes"}),
        (TypeError, "scale_grad_by_freq", {"input": [0], "scale_grad_by_freq": "yes"}),
        (TypeError, "norm_type must be a real", {"input": [0], "norm_type": "fro"}),
        (TypeError, "max_norm must be a real", {"input": [0], "max_norm": 1j}),
        (ValueError, "bounds must be", {"input": [0], "bounds": "clip"}),
        (IndexError, "index 3 at position 1", BAG | {"input": [0, 3]}),
        (IndexError, "padding_idx 3", BAG | {"padding_idx": 3}),
        (ValueError, "offsets must start", BAG | {"offsets": [1]}),
        (ValueError, "offsets must never fall", BAG | {"offsets": [0, 2, 1]}),
        (ValueError, "offsets holds 3", BAG | {"offsets": [0, 3]}),
        (TypeError, "offsets must hold", BAG | {"offsets": torch.zeros(1)}),
        (ValueError, "must be a vector", BAG | {"input": [[[0]]]}),
        (ValueError, "mode must be", BAG | {"mode": "min"}),
        (TypeError, "include_last_offset", BAG | {"include_last_offset": "yes"}),
        (ValueError, "go only with", BAG | {"per_sample_weights": [1, 2]}),
        (ValueError, "shape of input", BAG | {"mode": "sum", "per_sample_weights": [1]}),
        (TypeError, "float64", BAG | {"mode": "sum", "per_sample_weights": torch.ones(2).double()}),
    ],
)
def test_a_call_that_raises_renormalises_nothing(error, words, arguments):
    table = values((3, 2)).requires_grad_()
    function = F.embedding_bag if "offsets" in arguments else F.embedding
    with refused(error, words, table):
        function(weight=table, **{"max_norm": 0.1} | arguments)


def test_max_norm_needs_a_floating_tensor():
    for table, words in [([[3.0]], "must be a tensor"), (torch.tensor([[3]]), "floating")]:
        with refused(TypeError, words):
            F.embedding([0], table, max_norm=1)


def gradient_by_loop(index, table, mode, upstream, factors, padding, is_scaled):
    wide = torch.promote_types(table.dtype, torch.float32)
    totals = torch.zeros(table.shape, dtype=wide)
    for b, bag in enumerate(index.tolist()):
        kept = [(k, row) for k, row in enumerate(bag) if row not in (padding, -1)]
        for at, (k, row) in enumerate(kept):
            term = (upstream[b, k] if mode is None else upstream[b]).to(wide)
            if mode == "max":
                term = term * (table[[each for _, each in kept]].argmax(0) == at)
            elif mode == "mean":
                term = term / len(kept)
            totals[row] += term if factors is None else term * factors[b, k].to(wide)
    if is_scaled:
        totals /= index[index >= 0].bincount(minlength=len(table)).clamp_min(1)[:, None]
    return totals.to(table.dtype)


@pytest.mark.parametrize("mode", [*MODES, "weighted"])
@each_dtype
def test_a_scaled_gradient_is_the_ordered_sum_divided_once(mode, dtype, device):
    factors = values((9, 7), dtype) if mode == "weighted" else None
    options = {} if factors is None else {"per_sample_weights": factors.to(device)}
    mode = "sum" if mode == "weighted" else mode
    for rows, padding, sparse in itertools.product([6, 100], [None, 2], [False, True]):
        table, index = values((rows, 3), dtype), torch.randint(-1, 5, (9, 7))
        leaf = table.to(device, copy=True).requires_grad_()
        given = options | {"padding_idx": padding, "sparse": sparse, "bounds": "drop"}
        result = look_up(index.to(device), leaf, mode, scale_grad_by_freq=True, **given)
        assert_same_bits(result, look_up(index.to(device), leaf.detach(), mode, **given))
        upstream = values(result.shape, dtype)
        (gradient,) = torch.autograd.grad(result, leaf, upstream.to(device))
        assert gradient.is_sparse == sparse
        expected = gradient_by_loop(index, table, mode, upstream, factors, padding, True)
        assert_same_bits(gradient.to_dense(), expected)


@each_dtype
def test_scaling_keeps_special_values_and_their_gradients(dtype):
    limits = torch.finfo(dtype)
    row = [torch.inf, -torch.inf, torch.nan, -0.0, 0, limits.max, limits.min, limits.tiny / 4]
    table = torch.tensor([row], dtype=dtype, requires_grad=True)
    result = F.embedding([0, 0, 0], table, scale_grad_by_freq=True)
    assert_same_bits(result, table.expand(3, -1), any_nan=limits.bits == 16)
    result.backward(torch.full_like(result, 49152))  # whose sum float16 could not hold
    assert table.grad.tolist() == [[49152] * len(row)]


def test_scaling_a_complex_table_and_the_gradient_of_the_weights():
    table, index = values((4, 2), torch.complex128).requires_grad_(), torch.tensor([[3, 0, 3, 3]])
    result = F.embedding(index, table, scale_grad_by_freq=True)
    assert_same_bits(result, table[index])
    result.backward(torch.full_like(result, 1 + 2j))
    assert table.grad[:, 0].tolist() == [1 + 2j, 0, 0, 1 + 2j]
    table, factors = values((4, 2)).requires_grad_(), values((1, 4)).requires_grad_()
    look_up(
        index, table, "sum", per_sample_weights=factors, scale_grad_by_freq=True
    ).sum().backward()
    assert_close(factors.grad, table[index].sum(-1))


@each_mode
def test_no_entries_and_no_columns(mode):
    options = {"max_norm": 1, "scale_grad_by_freq": True, "padding_idx": 0}
    for shape, count in [((3, 2), 0), ((3, 0), 2)]:
        table = torch.ones(shape, requires_grad=True)
        look_up(torch.ones(count, 2, dtype=torch.int64), table, mode, **options).sum().backward()
        assert_same_bits(table.grad, torch.zeros(shape))


@each_mode
def test_no_option_takes_a_pass_over_the_table(mode):
    table, index = torch.ones(200_000, 4, requires_grad=True), torch.tensor([[9, 3, 9], [7, 3, 9]])
    options = {"max_norm": 1, "scale_grad_by_freq": True, "padding_idx": 7}
    for name, value in options.items():
        step = allocations(partial(look_up, index, table, mode, **{name: value}))
        assert step.total < 20_000


@pytest.mark.parametrize("rows", [4, 100], ids=["short table", "long table"])
def test_padding_is_read_and_gets_no_gradient(rows, device):
    table, index = values((rows, 3)), torch.randint(-1, 4, (5, 4))
    leaf, upstream = table.to(device, copy=True).requires_grad_(), values((5, 4, 3))
    upstream[index == 2] = torch.nan
    result = F.embedding(index.to(device), leaf, 2, bounds="drop")
    assert_same_bits(result, table[index].masked_fill(index[..., None] < 0, 0))
    result.backward(upstream.to(device))
    assert_same_bits(leaf.grad, gradient_by_loop(index, table, None, upstream, None, 2, False))


@pytest.mark.usefixtures("fresh_compiler")
@each_mode
@pytest.mark.parametrize("is_scaled", [False, True])
def test_transforms_agree_with_the_loop(mode, is_scaled):
    # Rounding makes ties, of which a max gives its gradient to the first.
    tables, indices = values((2, 30, 3), torch.float64).round(), torch.randint(5, (2, 4, 6))
    upstream = values((4, 6, 3) if mode is None else (4, 3), torch.float64)

    def loss(table, index):
        result = look_up(index, table, mode, padding_idx=1, scale_grad_by_freq=is_scaled)
        return (result * upstream).sum()

    def total(tables):
        return torch.vmap(loss)(tables, indices).sum()

    expected = torch.stack(
        [
            gradient_by_loop(index, table, mode, upstream, None, 1, is_scaled)
            for table, index in zip(tables, indices, strict=True)
        ]
    )
    assert_close(torch.vmap(torch.func.grad(loss))(tables, indices), expected)
    assert_close(torch.func.grad(total)(tables), expected)
    assert_close(torch.func.jacfwd(total)(tables), expected)
    tables.requires_grad_()
    for function in (total, torch.compile(total, backend="aot_eager", fullgraph=True)):
        assert_close(torch.autograd.grad(function(tables), tables)[0], expected)


def every_option(index, table, sparse):
    options = {"max_norm": 1.5, "scale_grad_by_freq": True, "padding_idx": 1, "sparse": sparse}
    # PyTorch cannot trace the sum of two sparse gradients.
    modes = ["mean"] if sparse else MODES
    return [look_up(index[k], table, mode, **options) for k, mode in enumerate(modes)]


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(
    ("backend", "sparse"),
    [
        ("aot_eager", False),
        pytest.param("aot_eager", True, marks=pytest.mark.long),
        pytest.param("inductor", False, marks=pytest.mark.long),
    ],
)
def test_compiled(backend, sparse):
    compiled = torch.compile(every_option, backend=backend, fullgraph=True, dynamic=not sparse)
    for rows, bags in [(9, 5), (40, 6)]:
        table, index = values((rows, 2)), torch.randint(rows, (4, bags, 3))
        steps = []
        for function in (compiled, every_option):
            leaf = table.clone().requires_grad_()
            results = function(index, leaf, sparse)
            sum(result.sum() for result in results).backward()
            steps.append((results, leaf.detach(), leaf.grad.to_dense()))
        assert_close(*steps)
        assert not torch.equal(steps[0][1], table)


@pytest.mark.parametrize("options", [{"padding_idx": 1}, {"scale_grad_by_freq": True}], ids=str)
def test_an_exported_program_takes_more_or_fewer_entries_than_rows(options):
    class Lookup(torch.nn.Embedding):
        def forward(self, index):
            return F.embedding(index, self.weight, **options)

    module, shapes = Lookup(30, 2), ({0: torch.export.Dim("entries")},)
    program = torch.export.export(module, (torch.arange(4),), dynamic_shapes=shapes).module()
    for count in (3, 100):
        index = torch.randint(30, (count,))
        assert_same_bits(program(index), module.weight[index])


@each_mode
def test_fx_keeps_a_call_that_only_renormalises(mode):
    def function(index, table):
        look_up(index, table, mode, max_norm=2, norm_type=1)
        return table

    traced = torch.fx.symbolic_trace(function)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    assert traced(torch.tensor([[1]]), torch.full((2, 2), 4.0)).tolist() == [[4, 4], [1, 1]]
