"""Every function compiles, forward and backward, when its sizes are known only at run time."""

import pytest
import torch
from compiling import assert_same_trees, each_backend, fresh_compiler  # noqa: F401
from table import GROUPED_OPS, OPS, SEGMENT_OPS, as_tuple, values

import torch_inplace as ti
from torch_inplace import functional

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def training_step(function, *arguments):
    torch.manual_seed(1)
    arguments = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda t: t.clone().requires_grad_(t.is_floating_point()), arguments
    )
    results = function(*arguments)
    floats = [result for result in results if result.is_floating_point()]
    torch.autograd.backward(floats, [values(result.shape) for result in floats])
    leaves = torch.utils._pytree.tree_leaves(arguments)
    return results, [leaf.grad for leaf in leaves]


def with_hidden_sizes(op, sample):
    """The call, on tensors cut to their own shapes by sizes that it reads from a tensor."""
    positions = [at for at, arg in enumerate(sample.args) if torch.is_tensor(arg)]
    has_size = op in SEGMENT_OPS + GROUPED_OPS
    has_coordinates = "scatter" in op.name or "gather" in op.name

    def call(tensors, ranges):
        args = list(sample.args)
        for at, tensor in zip(positions, tensors, strict=True):
            # The number of coordinates decides the result's rank.
            axes = tensor.dim() - (has_coordinates and not tensor.is_floating_point())
            for axis in range(axes):
                # A size that depends on data does not broadcast, as docs/compile.md says.
                if "index_put" not in op.name or tensor.shape[axis] != 1:
                    tensor = tensor.index_select(axis, ranges[tensor.shape[axis]])
            args[at] = tensor
        if op.name == "scatter_nd":
            args[2] = [ranges[size].shape[0] for size in args[2]]
        if has_size:
            args = [ranges[arg].shape[0] if isinstance(arg, int) else arg for arg in args]
        return as_tuple(op.pure(sample)(*args))

    return call, [sample.args[at] for at in positions]


def check_hidden_sizes(cases):
    calls, tensors = zip(*(with_hidden_sizes(op, sample) for op, sample in cases), strict=True)

    def function(tensors, sizes):
        ranges = [torch.arange(size) for size in sizes.tolist()]
        return [r for call, each in zip(calls, tensors, strict=True) for r in call(each, ranges)]

    arguments = tensors, torch.arange(6)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert_same_trees(training_step(compiled, *arguments), training_step(function, *arguments))


def test_each_kind_of_backward_pass():
    names = "alias_inplace_update tensor_scatter_mul tensor_scatter_min gather_nd select concat"
    check_hidden_sizes([(op, op.samples()[0]) for op in OPS if op.name in names.split()])


@pytest.mark.long
def test_every_function():
    check_hidden_sizes([(op, op.samples()[0]) for op in OPS])


@pytest.mark.long
def test_every_kind_of_index():
    names = "alias_inplace_update alias_inplace_read tensor_scatter_max_ gather_nd select split"
    ops = [op for op in OPS if op.name in names.split()]
    check_hidden_sizes([(op, sample) for op in ops for sample in op.samples()[1:]])


@pytest.mark.long
@each_backend
def test_one_graph_serves_every_mask(backend):
    def function(x, indices, updates, images, mask):
        i, v, chosen = indices[mask], updates[mask], images[mask]
        results = [
            getattr(ti, f"tensor_scatter_{reduction}")(x * 1, i, v * 1)
            for reduction in ("update", "mul", "div", "min")
        ]
        joined = ti.concat([chosen, images])
        out = ti.select(v > 0, v.detach(), 0.0, out=torch.empty_like(v.detach()))
        return [*results, ti.gather_nd(x, i) * out, joined, ti.select(v > 0, x[0, 0], 0.0)]

    images = values((4, 2, 3, 3)).to(memory_format=torch.channels_last)
    arguments = values((3, 2)), torch.tensor([[1], [0], [1], [1]]), values((4, 2)), images
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    for mask in torch.tensor([[1, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 0]], dtype=torch.bool):
        actual, expected = (training_step(f, *arguments, mask) for f in (compiled, function))
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "name", ["min", *(pytest.param(name, marks=pytest.mark.long) for name in ("update", "mul"))]
)
def test_a_mask_that_is_computed_for_each_argument(name):
    def function(x, indices, v):
        return [getattr(ti, f"tensor_scatter_{name}")(x, indices[v > 0], v[v > 0])]

    compiled = torch.compile(function, fullgraph=True)
    for updates in [-1.0, 4, 2], [3.0, -4, -2]:
        arguments = torch.tensor([9.0, 8]), torch.tensor([[1], [0], [0]]), torch.tensor(updates)
        assert_same_trees(training_step(compiled, *arguments), training_step(function, *arguments))


@pytest.mark.parametrize("first", ["numbers", "mask"])
def test_a_mask_with_one_true_broadcasts(first):
    def write(x, rows, columns, v):
        return functional.index_put(x, (rows, columns), v, accumulate=True)

    compiled = torch.compile(write, backend="aot_eager", fullgraph=True)
    rows = torch.tensor([2, 0, 2] if first == "numbers" else [True, False, True, True])
    for columns in ([False, True, False], [True, True, True]):
        args = torch.randn(4, 3), rows, torch.tensor(columns), torch.tensor(2.0)
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            assert torch.equal(compiled(*args), args[0].index_put(args[1:3], args[3], True))
