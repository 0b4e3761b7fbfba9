"""`functional` beside PyTorch's own functions, and beside the plain loop where indices repeat."""

import itertools

import element_reference
import opinfo
import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler
from reference import assert_same_bits
from refusals import refused
from strategies import STRATEGIES, steered, taken_strategy
from table import values
from torch.testing import assert_close

from benchmarks.allocations import allocations
from torch_inplace import functional as F

NAMES = [name for name in F.__all__ if not name.endswith("_")]
DTYPES = [torch.float64, torch.complex128, torch.int16, torch.uint8, torch.bool]


def samples(name, dtype, device="cpu", noncontiguous=False):
    """With PyTorch's function, and the arguments in its order."""
    if not name.startswith("embedding"):
        for _, args, kwargs in opinfo.samples(name, dtype, device, noncontiguous):
            # The method, since importing PyG replaces torch.index_select.
            yield getattr(torch.Tensor, name), args, kwargs
        return
    for _, args, kwargs in opinfo.samples(f"nn.functional.{name}", dtype, device, noncontiguous):
        # One changes the sample, and PyTorch's bags miscount for the other. Both have own tests.
        options = {key: kwargs[key] for key in kwargs.keys() - {"max_norm", "scale_grad_by_freq"}}
        yield getattr(torch.nn.functional, name), (args[1], args[0], *args[2:]), options


def overwrites(name, args, kwargs):
    """Whether some update is lost, whose gradient PyTorch gets wrong."""
    if name not in ("index_copy", "index_put", "scatter") or kwargs.get("accumulate"):
        return False
    if len(args) > 4 or "reduce" in kwargs or not torch.is_tensor(args[-1]):
        return False
    ones = [torch.zeros_like(args[0]), *args[1:-1], torch.ones_like(args[-1])]
    add = {"index_copy": torch.index_add, "scatter": torch.scatter_add}.get(name)
    if name == "index_copy" and args[0].dim() != args[-1].dim():
        return args[2].numel() > 1
    return bool(((add(*ones) if add else torch.index_put(*ones, True)).abs() > 1).any())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_own_samples(name, device):
    compared = 0
    for dtype, noncontiguous in itertools.product(DTYPES, [False, True]):
        for theirs, args, kwargs in samples(name, dtype, device, noncontiguous):
            if device != "cpu" and overwrites(name, args, kwargs):
                continue
            expected, result = theirs(*args, **kwargs), getattr(F, name)(*args, **kwargs)
            assert_close(result, expected, equal_nan=True)
            assert result.is_contiguous() == expected.is_contiguous()
            if hasattr(F, f"{name}_"):
                x = opinfo.copied(args[0])
                assert getattr(F, f"{name}_")(x, *args[1:], **kwargs) is x
                assert_same_bits(x, result, any_nan=True)
            if dtype in DTYPES[:2] and not overwrites(name, args, kwargs):
                try:
                    expected = opinfo.with_gradients(theirs, args, kwargs)
                except RuntimeError:  # PyTorch has no formula for some
                    continue
                assert_close(opinfo.with_gradients(getattr(F, name), args, kwargs), expected)
            compared += 1
    assert compared >= 4


def draw(choices):
    return choices[torch.randint(len(choices), ())]


def strided_anyhow(tensor):
    order = torch.randperm(tensor.dim())
    laid_out = tensor.permute(*order).repeat_interleave(draw([1, 1, 2]), -1)
    return laid_out[..., :: laid_out.shape[-1] // tensor.shape[order[-1]]].permute(*order.argsort())


@pytest.mark.parametrize("reduce", ["update", "sum", "mean", "prod", "amin", "amax"])
def test_an_index_for_each_element_in_any_layout(reduce, device, set_threads):
    for _ in range(150):
        shape = [draw([1, 2, 3, 5, 18]) for _ in range(draw([1, 2, 2, 3, 3, 4]))][-4:]
        dim, dtype = draw(range(len(shape))), draw([torch.float32, torch.bfloat16, torch.int16])
        sizes = [draw([size, size, max(size - 1, 1)]) for size in shape]
        sizes[dim] = draw([1, 4, 7])
        if torch.Size(sizes).numel() > 400:
            continue
        bounds, beyond = draw([("assert", 0), ("drop", 2), ("wrap", 9)])
        distinct = [draw([size, size, 1]) for size in sizes]
        index = torch.randint(
            -beyond, shape[dim] + beyond, distinct, dtype=draw([torch.int64, torch.int32])
        )
        index = strided_anyhow(index.to(device)).expand(sizes)
        x, src = (
            strided_anyhow(values(each, dtype).to(device))
            for each in (shape, [n + draw([0, 1]) for n in sizes])
        )
        options = {"bounds": bounds} | (
            {} if reduce == "update" else {"include_self": draw([False, True])}
        )
        expected = element_reference.scatter(x, dim, index, src, reduce, **options)
        args = (dim, index, src) if reduce == "update" else (dim, index, src, reduce)
        copying, in_place = (
            (F.scatter, F.scatter_) if reduce == "update" else (F.scatter_reduce, F.scatter_reduce_)
        )
        set_threads(draw([1, 2, 5]))
        with steered(draw([None, None, *STRATEGIES]), draw([False, True])):
            assert_same_bits(
                F.gather(x, dim, index, bounds=bounds),
                element_reference.gather(x, dim, index, bounds),
            )
            assert_same_bits(copying(x, *args, **options), expected, any_nan=True)
            assert_same_bits(in_place(x, *args, **options), expected, any_nan=True)


def test_an_expanded_vector_takes_the_row_kernels():
    x, index, src = values((50, 64)), torch.randint(50, (900, 1)), values((900, 64))
    for written, loop in [(index.expand(-1, 64), "rows"), (index.repeat(1, 64), "elements")]:
        F.scatter_add_(x, 0, written, src)
        assert taken_strategy().endswith(loop)
    leaf = src.requires_grad_()
    step = allocations(lambda: F.scatter_add(x, 0, index.expand(-1, 64), leaf).sum().backward())
    assert step.total < 2 * src.nbytes, "the index was written out in full"


def test_an_overwritten_update_gets_no_gradient():
    for width, repeats in itertools.product([1, 3, 100], [1, 300]):
        index = torch.tensor([2, 0, 2]).repeat(repeats)
        x, v = (
            torch.ones(3, width, requires_grad=True),
            torch.ones(len(index), width, requires_grad=True),
        )
        full = index[:, None].repeat(1, width)
        for result in (
            F.index_copy(x, 0, index, v),
            F.index_put(x, (index,), v),
            F.scatter(x, 0, full, v),
        ):
            weights = torch.tensor([[1.0], [2.0], [3.0]]).expand(3, width)
            by_x, by_v = torch.autograd.grad(result, (x, v), weights)
            assert by_x[:, -1].tolist() == [0, 2, 0]
            assert by_v[:, -1].tolist() == [0] * (len(index) - 2) + [1, 3]


@pytest.mark.parametrize("rows", [2, 100])
def test_a_destination_that_is_left_out_never_ties(rows):
    x = torch.full((rows,), -torch.inf).index_fill(0, torch.tensor(1), 5).requires_grad_()
    v = torch.tensor([-torch.inf, -torch.inf, 5, 1], requires_grad=True)
    result = F.scatter_reduce(x, 0, [0, 0, 1, 1], v, "amax", include_self=False)
    by_x, by_v = torch.autograd.grad(result, (x, v), torch.ones(rows))
    assert (by_x.tolist(), by_v.tolist()) == ([0, 0] + [1] * (rows - 2), [0.5, 0.5, 1, 0])


def test_many_rows_that_leave_the_destination_out():
    x, index, source = values((300, 64)), torch.randint(-1, 250, (900,)), values((900, 64))
    kept = index >= 0
    expected = x.scatter_reduce(
        0, index[kept, None].expand(-1, 64), source[kept], "amin", include_self=False
    )
    assert_same_bits(
        F.index_reduce(x, 0, index, source, "amin", include_self=False, bounds="drop"), expected
    )
    with refused(IndexError, "out of range", x):
        F.index_reduce_(x, 0, index, source, "amin", include_self=False)


def test_a_bad_last_index_of_very_many():
    x, index = values((2, 100)), torch.randint(100, (2, 300_000))
    index[-1, -1] = 100
    with refused(IndexError, r"position \[1, 299999\]", x):
        F.scatter_(x, 1, index, 1.0, reduce="add")


def test_inputs_that_share_the_destinations_memory_are_read_first():
    x = torch.tensor([2, 0, 1])
    assert F.scatter_reduce_(x, 0, x, x, "sum", include_self=False).tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_alpha_scales_as_a_weight_does(dtype):
    x, index, source = values((4, 3), dtype), torch.randint(4, (90,)), values((90, 3), dtype)
    expected = element_reference.write_rows(x.float(), 0, index, source.float() * 0.3, "sum").to(
        dtype
    )
    assert_same_bits(F.index_add_(x, 0, index, source, alpha=0.3), expected)


def test_every_form_of_index_tuple(device):
    x, rows, columns = (
        values((4, 3, 5)).to(device),
        torch.tensor([[3], [-4]]),
        torch.tensor([1, -1, 0]),
    )
    mask, plane = torch.tensor([True, False, True]), values((4, 3), torch.bool)
    for indices in [
        (rows,),
        (None, None, columns),
        (rows, None, columns),
        (None, torch.tensor(2), columns.int()),
        (rows, mask),
        (None, mask),
        (plane,),
        (plane, torch.tensor(1)),
        (torch.tensor(True),),
        (columns[:0],),
    ]:
        key = tuple(slice(None) if item is None else item for item in indices)
        shape = x[key].shape
        for given, accumulate in itertools.product([shape, shape[-1:], ()], [False, True]):
            v, expected = values(given).to(device), x.clone()
            expected[key] = expected[key] + v if accumulate else v
            assert_same_bits(F.index_put(x, indices, v, accumulate), expected)
            assert_same_bits(F.index_put_(x.clone(), indices, v, accumulate), expected)
    assert F.index_put([[0, 0], [0, 0]], ([True, False], -1), 7).tolist() == [[0, 7], [0, 0]]


@pytest.mark.parametrize("bag", [False, True])
def test_a_sparse_gradient_has_unique_sorted_rows_and_costs_only_those(bag):
    table, index = torch.zeros(200_000, 4, requires_grad=True), torch.tensor([[9, 3, 9], [7, 3, 9]])
    look_up = F.embedding_bag if bag else F.embedding
    options = {"sparse": True, "padding_idx": 7} | ({"mode": "sum"} if bag else {})
    assert allocations(lambda: look_up(index, table, **options).sum().backward()).peak < 10_000
    assert table.grad._indices().tolist() == [[3, 9]]
    assert table.grad._values()[:, 0].tolist() == [2, 3]


def test_a_gather_with_a_sparse_gradient():
    x = values((3, 2)).requires_grad_()
    F.gather(x, 0, [[2, -1], [2, 0]], sparse_grad=True, bounds="drop").sum().backward()
    assert x.grad.is_sparse and x.grad.to_dense().tolist() == [[0, 1], [0, 0], [2, 0]]


def test_a_bags_max_gives_its_gradient_to_the_first():
    table = torch.tensor([[1.0], [5.0], [5.0]], requires_grad=True)
    F.embedding_bag([0, 2, 1], table, [0, 3], mode="max").sum().backward()
    assert table.grad.tolist() == [[0], [0], [1]]


def test_bags_of_a_jagged_tensor_and_a_last_offset_that_stops_short():
    table, index, offsets = values((5, 2)), torch.tensor([4, 1, 1]), torch.tensor([0, 1, 3])
    jagged = torch.nested.nested_tensor_from_jagged(index, offsets)
    assert_close(F.embedding_bag(jagged, table), table[[4, 1]])
    assert_close(F.embedding_bag(index, table, [0, 1], include_last_offset=True), table[[4]])


def test_out():
    x, out = values((3, 2)), torch.empty(0)
    assert F.index_select(x, 0, [2], out=out) is out and torch.equal(out, x[[2]])
    expected = x.index_add(0, torch.tensor([1]), x[:1])
    assert_same_bits(F.index_add(x, 0, [1], x[:1], out=x), expected)
    with refused(RuntimeError, "automatic differentiation", out):
        F.index_select(x.requires_grad_(), 0, [0], out=out)


ROW, PAIR, TABLE = torch.ones(1, 2), torch.ones(2, 2), torch.ones(3, 2)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (
            IndexError,
            "index 3 at position 1 .* size 3$",
            lambda x: F.index_add_(x, 0, [0, 3], PAIR),
        ),
        (IndexError, "index -1 at", lambda x: F.index_copy_(x, 0, [0, -1], PAIR)),
        (IndexError, r"index 2 at position \[1, 0\]", lambda x: F.scatter_(x, 1, [[0], [2]], 5)),
        (IndexError, "index -4 at", lambda x: F.index_put_(x, ([0, -4],), 5)),
        (IndexError, "index 3 at", lambda x: F.scatter_reduce_(x, 0, [[0, 3]], ROW, "mean")),
        (IndexError, "index 3 at", lambda x: F.take_along_dim(x, [[3]], 0)),
        (IndexError, "index 7 at", lambda x: F.embedding([7], x.clone().requires_grad_(), 0)),
        (IndexError, "index 7 at position 1 .* size 3$", lambda x: F.embedding_bag([0, 7], x, [0])),
        (IndexError, "dim 2 .* input", lambda x: F.index_select(x, 2, [0])),
        (IndexError, "too many indices", lambda x: F.index_put_(x, ([0], [0], [0]), 1)),
        (IndexError, "mask in indices", lambda x: F.index_put_(x, ([True, False],), 1)),
        (IndexError, "do not broadcast", lambda x: F.index_put_(x, ([0, 1, 2], [0, 1]), 1)),
        (IndexError, "padding_idx 3", lambda x: F.embedding([0], x, 3)),
        (TypeError, "index must hold integers", lambda x: F.gather(x, 0, PAIR)),
        (
            TypeError,
            "for input and torch.float64 for src",
            lambda x: F.scatter_add_(x, 0, [[0]], ROW.double()),
        ),
        (TypeError, "either src or value", lambda x: F.scatter_(x, 0, [[0]])),
        (TypeError, "indices must be a tuple", lambda x: F.index_put_(x, torch.tensor([0]), 1)),
        (ValueError, "source has shape", lambda x: F.index_add_(x, 0, [0], PAIR)),
        (ValueError, "as src", lambda x: F.scatter_(x, 0, [[0], [1]], ROW)),
        (ValueError, "no longer on any but axis 0", lambda x: F.gather(x, 0, [[0, 0, 0]])),
        (ValueError, "values, of shape", lambda x: F.index_put_(x, ([0],), TABLE)),
        (ValueError, "bounds must be", lambda x: F.index_add_(x, 0, [0], ROW, bounds="clip")),
        (ValueError, "reduce must be", lambda x: F.index_reduce_(x, 0, [0], ROW, "sum")),
        (ValueError, "offsets must start at 0", lambda x: F.embedding_bag([0, 1], x, [1])),
        (ValueError, "offsets must never fall", lambda x: F.embedding_bag([0, 1], x, [0, 2, 1])),
        (ValueError, "offsets holds 3", lambda x: F.embedding_bag([0, 1], x, [0, 3])),
    ],
)
def test_bad_input(error, words, call):
    x = values((3, 2))
    with refused(error, words, x):
        call(x)


class Everything(torch.nn.Module):
    def forward(self, x, rows, index, offsets, weights):
        y = F.index_add(x, 0, rows, F.index_select(x, 0, rows), alpha=0.5)
        F.index_put_(y, (y[:, 0] > 0,), 1.5)
        F.scatter_(y, 1, index, 2.0)
        F.index_copy_(y, 0, rows, F.embedding(rows, x, padding_idx=1))
        return (
            F.scatter_add(y, 0, rows[:, None].expand(-1, x.shape[1]), x[rows]),
            F.take_along_dim(y, index - 1, 1),
            F.embedding_bag(rows, x, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(index, x, mode="max", padding_idx=0),
            F.index_put(x, (x > 0,), x[0, :1], accumulate=True),
        )


def inputs(count, width):
    rows, index = torch.randint(count, (count + 3,)), torch.randint(width, (count, 2))
    x, weights = values((count, width)), values(rows.shape)
    return x.requires_grad_(), rows, index, torch.tensor([0, 2, 2]), weights.requires_grad_()


def step(module, arguments):
    results = module(*arguments)
    total = sum((result * result.detach().sin()).sum() for result in results)
    return results, torch.autograd.grad(total, arguments[::4])


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_compiled_with_dynamic_shapes(backend):
    compiled = torch.compile(Everything(), backend=backend, dynamic=True, fullgraph=True)
    for arguments in (inputs(9, 4), inputs(11, 6)):
        (results, gradients), expected = step(compiled, arguments), step(Everything(), arguments)
        assert_same_trees(results, expected[0])
        assert_close(gradients, expected[1])


def test_exported_and_traced():
    program, arguments = torch.export.export(Everything(), inputs(9, 4)), inputs(9, 4)
    for module in (
        program.module(),
        program.run_decompositions().module(),
        torch.fx.symbolic_trace(Everything()),
    ):
        assert_same_trees(module(*arguments), Everything()(*arguments))


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("look_up", [F.embedding, F.embedding_bag])
def test_a_sparse_gradient_compiles(look_up):
    def loss(index, table):
        return look_up(index, table, sparse=True, padding_idx=1).sum()

    table, compiled = (
        values((5, 2)).requires_grad_(),
        torch.compile(loss, backend="aot_eager", fullgraph=True),
    )
    for index in torch.tensor([[[4, 1], [4, 2]], [[1, 1], [1, 1]]]):
        ours, eager = (
            torch.autograd.grad(each(index, table), table)[0] for each in (compiled, loss)
        )
        assert ours.is_sparse and torch.equal(ours.to_dense(), eager.to_dense())


def test_a_value_in_a_tensor():
    assert F.scatter(torch.zeros(2), 0, [1], value=torch.tensor(3.0)).tolist() == [0, 3]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("bounds", ["drop", "wrap"])
@pytest.mark.parametrize("has_end", [False, True])
def test_bags_have_the_same_bits_with_and_without_a_gradient(mode, bounds, has_end):
    table, rows = torch.randn(50, 70), torch.randint(-3, 53, (5000,))
    offsets = torch.tensor([0, 0, 3, 3, 2500, 4990], dtype=torch.int32)
    factors = torch.randn(5000) if mode == "sum" else None
    options = {"per_sample_weights": factors, "include_last_offset": has_end, "bounds": bounds}
    plain, learning = (
        F.embedding_bag(rows, each, offsets, mode=mode, **options)
        for each in (table, table.clone().requires_grad_())
    )
    assert_same_bits(plain, learning.detach())


@pytest.mark.parametrize("position", [0, 2500, 4999])
def test_a_bad_row_in_any_bag_is_named(position):
    rows = torch.randint(50, (5000,))
    rows[position] = 50
    with pytest.raises(IndexError, match=f"index 50 at position {position} "):
        F.embedding_bag(rows, torch.ones(50, 70), torch.arange(0, 5000, 7), mode="sum")


@pytest.mark.usefixtures("fresh_compiler")
def test_a_traced_module_compiles():
    traced = torch.fx.symbolic_trace(lambda x, i, v: F.index_add(x, 0, i, v))
    x, i, v = values((4, 2)), torch.tensor([3, 0, 3]), values((3, 2))
    compiled = torch.compile(traced, backend="aot_eager", fullgraph=True)
    assert_same_bits(compiled(x, i, v), x.index_add(0, i, v))


@pytest.mark.parametrize("name", ["index_add", "index_copy", "index_reduce"])
def test_a_transposed_input_with_a_gradient(name):
    x, v = values((3, 5), torch.float64), values((2, 3), torch.float64)
    before, index, rest = x.clone(), torch.tensor([4, 1]), ["amax"] * (name == "index_reduce")

    def write(x, v):
        return getattr(F, name)(x.T, 0, index, v, *rest)

    result = write(x.requires_grad_(), v.requires_grad_())
    assert result.is_contiguous() and torch.equal(x, before)
    assert torch.equal(result, getattr(torch, name)(x.T, 0, index, v, *rest))
    assert torch.autograd.gradcheck(write, (x, v), check_forward_ad=True)
