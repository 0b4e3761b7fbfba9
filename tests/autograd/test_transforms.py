"""torch.func, forward mode, inference mode and meta tensors, for every function."""

import itertools

import pytest
import torch
from table import DIFFERENTIABLE_OPS, IN_PLACE_OPS, OPS, as_tuple, each, values
from torch import func
from torch.testing import assert_close

import torch_inplace as ti

# A missing batching rule would fall back to a loop, with a warning.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")


def of_floats(op, sample):
    """The sample as a function from its floating arguments to one vector, and those arguments."""
    floating = [
        at for at, a in enumerate(sample.args) if torch.is_tensor(a) and a.is_floating_point()
    ]

    def function(*floats):
        args = list(sample.args)
        for at, value in zip(floating, floats, strict=True):
            args[at] = value
        return torch.cat([part.reshape(-1) for part in as_tuple(op.pure(sample)(*args))])

    return function, tuple(sample.args[at] for at in floating)


def nonempty_samples(op, device):
    return [
        s for s in op.samples(torch.float64, device) if all(t.numel() for t in of_floats(op, s)[1])
    ]


@each(DIFFERENTIABLE_OPS)
def test_first_derivatives_agree_with_backward(op, device):
    for sample in nonempty_samples(op, device):
        function, floats = of_floats(op, sample)
        if function(*floats).numel() == 0:
            continue
        every = tuple(range(len(floats)))
        jacobian = torch.autograd.functional.jacobian(function, floats)
        assert_close(func.jacrev(function, every)(*floats), jacobian)
        assert_close(func.jacfwd(function, every)(*floats), jacobian)
        for at in every:
            assert_close(func.jacfwd(function, at)(*floats), jacobian[at])

        result, pull = func.vjp(function, *floats)
        cotangent, tangents = torch.randn_like(result), tuple(map(torch.randn_like, floats))
        pulled = tuple(torch.tensordot(cotangent, part, 1) for part in jacobian)
        assert_close(pull(cotangent), pulled)
        weighted = func.grad(lambda *a, f=function, c=cotangent: f(*a) @ c, every)
        assert_close(weighted(*floats), pulled)
        pushed = sum(
            j.reshape(len(j), -1) @ t.reshape(-1) for j, t in zip(jacobian, tangents, strict=True)
        )
        assert_close(func.jvp(function, floats, tangents)[1], pushed)


@each(DIFFERENTIABLE_OPS)
def test_second_derivatives_agree_in_every_order_of_modes(op, device):
    for sample in nonempty_samples(op, device)[:2]:
        function, floats = of_floats(op, sample)
        every = tuple(range(len(floats)))

        def loss(*args, function=function):
            return function(*args).sin().sum()

        expected = torch.autograd.functional.hessian(loss, floats)
        assert_close(func.hessian(loss, every)(*floats), expected)
        for outer, inner in [
            (func.jacrev, func.jacrev),
            (func.jacrev, func.jacfwd),
            (func.jacfwd, func.jacfwd),
        ]:
            assert_close(outer(inner(loss, every), every)(*floats), expected)


def variants(tensor):
    """Three valid values for an argument, along a new last axis."""
    if tensor.is_floating_point():
        return values((*tensor.shape, 3), tensor.dtype).to(tensor.device)
    others = [~tensor] * 2 if tensor.dtype == torch.bool else [tensor // 2, tensor * 0]
    return torch.stack([tensor, *others], dim=-1)


def batchings(sample):
    """Each choice of arguments to batch: `in_dims`, the arguments, and the three examples."""
    tensors = [at for at, arg in enumerate(sample.args) if torch.is_tensor(arg)]
    for count in range(1, len(tensors) + 1):
        for chosen in itertools.combinations(tensors, count):
            args = [variants(a) if at in chosen else a for at, a in enumerate(sample.args)]
            examples = [
                [a[..., n] if at in chosen else a for at, a in enumerate(args)] for n in range(3)
            ]
            yield tuple(-1 if at in chosen else None for at in range(len(args))), args, examples


def stacked(results):
    return [torch.stack(parts) for parts in zip(*map(as_tuple, results), strict=True)]


@each(OPS)
def test_vmap_over_any_arguments_gives_the_loops_bits(op, device):
    for sample in op.samples(device=device):
        for in_dims, args, examples in batchings(sample):
            mapped = func.vmap(op.pure(sample), in_dims)
            if op.destination is not None and in_dims[op.destination] is None:
                with pytest.raises(RuntimeError, match="needs a batched destination"):
                    mapped(*args)
                continue
            expected = stacked(op.reference(*example, **sample.kwargs) for example in examples)
            op.assert_matches(mapped(*args), expected)


@each(IN_PLACE_OPS)
def test_nested_vmap_writes_the_callers_tensor(op, device):
    sample = op.samples(device=device)[0]
    for outer_dims, _, _ in batchings(sample):
        if outer_dims[op.destination] is None:
            continue
        args = [variants(a) for a in sample.args]
        args = [a if d is None else variants(a) for a, d in zip(args, outer_dims, strict=True)]
        expected = args[op.destination].clone()
        for m, n in itertools.product(range(3), repeat=2):
            example = [
                a[..., m] if d is None else a[..., m, n]
                for a, d in zip(args, outer_dims, strict=True)
            ]
            expected[..., m, n] = op.reference(*example)
        func.vmap(func.vmap(op.function, -1), outer_dims)(*args)
        op.assert_matches(args[op.destination], expected)


@each(DIFFERENTIABLE_OPS)
def test_per_sample_gradients(op, device):
    for sample in op.samples(torch.float64, device)[:2]:
        every = tuple(
            at for at, a in enumerate(sample.args) if torch.is_tensor(a) and a.is_floating_point()
        )

        def loss(*args, sample=sample):
            return sum(part.sin().sum() for part in as_tuple(op.pure(sample)(*args)))

        for in_dims, args, examples in batchings(sample):
            if op.destination is None or in_dims[op.destination] is not None:
                expected = stacked(func.grad(loss, every)(*example) for example in examples)
                assert_close(func.vmap(func.grad(loss, every), in_dims)(*args), expected)


def test_jacobians_through_a_buffer_made_inside():
    def fill(v):
        buffer = torch.zeros(2, 3, 2)
        ti.alias_inplace_update(buffer[1], 0, v)
        ti.alias_inplace_add(buffer, 0, ti.alias_inplace_read(buffer, 1) * v)
        return buffer

    v = values((2,))
    expected = torch.autograd.functional.jacobian(fill, v)
    assert_close(func.jacrev(fill)(v), expected)
    assert_close(func.jacfwd(fill)(v), expected)


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize(
    "write",
    [
        lambda x, v: ti.alias_inplace_add(x, None, v),
        lambda x, v: ti.select(False, x, v, out=x),
        lambda x, v: torch.ops.torch_inplace._scatter_(
            x, v, "add", None, None, 0, 0, False, "raise"
        ),
        lambda x, v: torch.ops.torch_inplace._select_(x, torch.tensor(False), None, v),
    ],
)
def test_the_destination_is_an_argument_or_refused_never_silently_constant(transform, write):
    def inside(v):
        x = torch.zeros(2)
        write(x, v)
        return x

    assert_close(transform(inside)(torch.ones(2)), torch.eye(2))
    captured = torch.zeros(2)
    with pytest.raises(RuntimeError, match="captured"):
        transform(lambda v: (write(captured, v), captured * 1)[1])(torch.ones(2))
    assert not captured.any()


@each(OPS)
def test_inference_mode(op, device):
    with torch.inference_mode():
        for sample in op.samples(device=device):
            expected = op.expected(sample)
            op.assert_matches(op(sample), expected)


@each(OPS)
def test_meta_tensors_forward_and_backward(op):
    for real, meta in zip(op.samples(), op.samples(device="meta"), strict=True):
        for result, expected in zip(as_tuple(op(meta)), as_tuple(op(real)), strict=True):
            assert result.is_meta
            assert (result.shape, result.stride()) == (expected.shape, expected.stride())
        if not op.differentiable:
            continue
        function, floats = of_floats(op, meta)
        function(*(tensor.requires_grad_() for tensor in floats)).sum().backward()
        assert all(tensor.grad.shape == tensor.shape for tensor in floats)


def test_a_tangent_that_is_wider_than_its_0d_tensor():
    def ours(w):
        # ATen gives this float32 a float64 tangent.
        half = w[1] * 0.5
        total = ti.alias_inplace_add(w[2] * 2.0, None, half)
        return ti.select(
            w > 1, ti.tensor_scatter_mul(ti.inplace_update(w, 0, half), [[2]], half), total
        )

    def stock(w):
        written = torch.stack([w[1] / 2, w[1], w[2] * w[1] / 2])
        return torch.where(w > 1, written, w[2] * 2 + w[1] / 2)

    w = torch.tensor([3.0, 0.5, 2.0])
    assert_close(func.jacfwd(ours)(w), func.jacrev(stock)(w))
