"""A loop of writes and reads carries one gradient buffer, and never edits someone else's."""

import numpy as np
import pytest
import torch
from table import values
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import torch_inplace as ti
from benchmarks.allocations import allocations

STEPS = {
    "update": lambda buffer, t, v: ti.alias_inplace_update(buffer, t, v),
    "vector": lambda buffer, t, v: ti.alias_inplace_update(buffer, [t, t], v.expand(2, -1)),
    "add": lambda buffer, t, v: ti.alias_inplace_add(buffer, t, v),
    "mul": lambda buffer, t, v: ti.tensor_scatter_mul_(buffer, [[t]], v[None]),
    "max": lambda buffer, t, v: ti.tensor_scatter_max_(buffer, [[t]], v[None]),
    "read": lambda buffer, t, v: ti.alias_inplace_update(
        buffer, t, v * ti.alias_inplace_read(buffer, [t - 1, t // 2]).sum(0).tanh()
    ),
    "gather_nd": lambda buffer, t, v: ti.tensor_scatter_update_(
        buffer, [[t]], v * ti.gather_nd(buffer, [[t // 2]])
    ),
}


def bytes_of_backward(step, length):
    buffer = torch.ones(length, 256)
    for t in range(length):
        step(buffer, t, torch.ones(256, requires_grad=True))
    return allocations(buffer.sum().backward).total


@pytest.mark.parametrize("step", STEPS)
def test_backward_allocates_in_proportion_to_the_length(step):
    # Both buffers are too large for a step of max to rebuild them.
    assert bytes_of_backward(STEPS[step], 640) < 4.5 * bytes_of_backward(STEPS[step], 160)


def test_the_count_of_bytes_tells_a_quadratic_backward():
    step = torch.Tensor.__setitem__
    assert bytes_of_backward(step, 128) > 12 * bytes_of_backward(step, 32)


def ours(buffer, weight):
    for t in range(1, len(buffer)):
        earlier = ti.alias_inplace_read(buffer, [t - 1, t // 2])
        ti.alias_inplace_update(buffer, t, (earlier * weight).sum(0).tanh())
    return buffer


def stock(buffer, weight):
    for t in range(1, len(buffer)):
        buffer[t] = (buffer[[t - 1, t // 2]] * weight).sum(0).tanh()
    return buffer


def inputs(device="cpu"):
    return [values(shape, torch.float64).to(device).requires_grad_() for shape in [(5, 3), (2, 3)]]


def test_gradcheck_of_a_loop(device):
    assert gradcheck(lambda w, weight: ours(w * 1, weight), inputs(device), check_forward_ad=True)
    assert gradgradcheck(lambda w, weight: ours(w * 1, weight), inputs(device))


# Each scenario returns tensors that must come out as they do with stock PyTorch.


def hook_keeps_its_gradient(loop, w, weight):
    kept, buffer = [], w * 1
    for _ in range(2):
        loop(buffer, weight).register_hook(kept.append)
    buffer.square().sum().backward()
    return kept


def hook_keeps_a_view_or_an_array(loop, w, weight):
    kept, buffer = [], w * 1
    for keep in (lambda g: g[1:], torch.Tensor.detach, torch.Tensor.numpy):
        loop(buffer, weight).register_hook(lambda g, keep=keep: kept.append(keep(g)))
    buffer.square().sum().backward()
    return [torch.as_tensor(each) for each in kept]


def hook_returns_borrowed_memory(loop, w, weight):
    array = np.ones(w.shape)
    buffer = loop(w * 1, weight)
    buffer.register_hook(lambda _: torch.from_numpy(array))
    buffer.sum().backward()
    return [torch.from_numpy(array)]


def node_hook_sees_the_incoming_gradient(loop, w, weight):
    kept, buffer = [], loop(w * 1, weight)
    buffer.grad_fn.register_hook(lambda _, incoming: kept.append(incoming[0].clone()))
    buffer.square().sum().backward()
    return kept


def retain_grad(loop, w, weight):
    buffer = w * 1
    buffer.retain_grad()
    loop(buffer, weight).square().sum().backward()
    return [buffer.grad]


def callers_grad_outputs(loop, w, weight):
    given = torch.ones_like(w)
    loop(w * 1, weight).backward(given)
    return [given]


def gradient_of_the_buffer_itself(loop, w, weight):
    buffer = loop(w * 1, weight)
    return torch.autograd.grad(buffer.square().sum(), [buffer, w, weight], retain_graph=True)


def shared_by_two_branches(loop, w, weight):
    (loop(w * 1, weight) + loop(w * 2, weight) + w).square().sum().backward()
    return []


def expanded_gradient(loop, w, weight):
    loop(w * 1, weight).sum(0).square().sum().backward()
    return []


def retain_graph(loop, w, weight):
    loss = loop(w * 1, weight).square().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    return []


def create_graph(loop, w, weight):
    first = torch.autograd.grad(loop(w * 1, weight).square().sum(), [w, weight], create_graph=True)
    sum(gradient.square().sum() for gradient in first).backward()
    return first


def checkpointing(loop, w, weight):
    for reentrant in (False, True):
        result = checkpoint(lambda a, b: loop(a * 1, b), w, weight, use_reentrant=reentrant)
        result.square().sum().backward()
    return []


def through_a_view(loop, w, weight):
    layers = torch.stack([w, w])
    loop(layers[1], weight)
    layers.square().sum().backward()
    return []


@pytest.mark.parametrize(
    "scenario",
    [
        hook_keeps_its_gradient,
        hook_keeps_a_view_or_an_array,
        hook_returns_borrowed_memory,
        node_hook_sees_the_incoming_gradient,
        retain_grad,
        callers_grad_outputs,
        gradient_of_the_buffer_itself,
        shared_by_two_branches,
        expanded_gradient,
        retain_graph,
        create_graph,
        checkpointing,
        through_a_view,
    ],
)
def test_no_gradient_that_someone_holds_is_edited(scenario):
    def outcome(loop):
        torch.manual_seed(0)
        w, weight = inputs()
        return [*scenario(loop, w, weight), w.grad, weight.grad]

    torch.testing.assert_close(outcome(ours), outcome(stock))


@pytest.mark.parametrize("reduction", ["update", "add", "mul", "div", "min", "max"])
@pytest.mark.parametrize(("rows", "entries"), [(100, 2), (100, 90), (50_000, 2), (50_000, 5000)])
def test_checkpointing_lets_each_saved_tensor_be_read_once(reduction, rows, entries):
    inputs = [(torch.rand(length) + 0.5).requires_grad_() for length in (rows, entries)]
    indices = torch.randint(rows, (entries, 1))

    def loss(x, v):
        return getattr(ti, f"tensor_scatter_{reduction}")(x, indices, v).sum()

    found = torch.autograd.grad(checkpoint(loss, *inputs, use_reentrant=False), inputs)
    assert all(map(torch.equal, found, torch.autograd.grad(loss(*inputs), inputs)))
