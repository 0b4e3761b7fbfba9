"""Streams, devices, synchronisation and errors."""

import contextlib

import pytest
import torch
from steps import every_kernel, training_step

import torch_inplace as ti

SIZES = pytest.mark.parametrize("entries", [3, 100, 5000])


@contextlib.contextmanager
def no_synchronisation():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def problem(entries):
    return torch.randn(64, 8), torch.randint(64, (entries,)), torch.randn(entries, 8)


@SIZES
@pytest.mark.parametrize("host_indices", [False, True])
def test_work_goes_to_the_current_stream(gpu, entries, host_indices):
    x, indices, updates = problem(entries)
    staged = updates.to(gpu)
    inputs = x.to(gpu), indices if host_indices else indices.to(gpu), torch.zeros_like(staged)
    delay = torch.randn(4096, 4096, device=gpu)
    # The first launch of a kernel loads it, which may wait for every stream.
    every_kernel(x.to(gpu), inputs[1], staged, "wrap")
    torch.cuda.synchronize()

    stream = torch.cuda.Stream(gpu)
    with torch.cuda.stream(stream):
        for _ in range(20):
            delay @ delay
        inputs[2].copy_(staged)  # a kernel on any other stream would still see zeros
        result = every_kernel(*inputs, "wrap")
    stream.synchronize()
    assert torch.equal(result.cpu(), every_kernel(x, indices, updates, "wrap"))


@SIZES
@pytest.mark.parametrize(
    ("mode", "host_indices"), [("assert", 0), ("drop", 0), ("wrap", 0), ("raise", 1)]
)
def test_no_synchronisation_forward_or_backward(gpu, entries, mode, host_indices):
    x, indices, updates = (tensor.to(gpu) for tensor in problem(entries))
    indices = indices.cpu() if host_indices else indices
    updates.requires_grad_()
    with no_synchronisation():
        result = every_kernel(x, indices, updates, mode)
        result.backward(torch.ones_like(result))
    assert updates.grad.any()


@SIZES
@pytest.mark.parametrize("mode", ["assert", "drop", "wrap", "Groups"])
def test_a_training_step_never_waits(gpu, entries, mode):
    x, ends = torch.randn(64, 8, device=gpu), torch.randint(64, (2, entries), device=gpu)
    if mode == "Groups":
        ends, mode = [ti.Groups(end, 64) for end in ends], "raise"
    before = x.clone()
    with no_synchronisation():
        training_step(x, *ends, mode)
    assert not torch.equal(x, before)


@pytest.mark.parametrize("write", [ti.tensor_scatter_add_, ti.tensor_scatter_max_])
def test_raise_synchronises_once(gpu, write):
    x, indices, updates = (tensor.to(gpu) for tensor in problem(5000))
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as caught:
            write(x, indices[:, None], updates.requires_grad_())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(caught) == 1


@SIZES
def test_host_indices_are_read_before_the_call_returns(gpu, entries):
    x, indices, updates = problem(entries)
    expected = ti.inplace_add(x, indices, updates)
    x, indices, updates = x.to(gpu), indices.pin_memory(), updates.to(gpu)
    delay = torch.randn(4096, 4096, device=gpu)
    delay @ delay
    ti.alias_inplace_add(x, indices, updates)
    indices.zero_()
    assert torch.equal(x.cpu(), expected)


@SIZES
@pytest.mark.parametrize("host_indices", [False, True])
def test_a_bad_index_writes_nothing_and_leaves_the_context_usable(gpu, entries, host_indices):
    x, indices, updates = problem(entries)
    indices[-1] = 987
    on_gpu = x.to(gpu), indices if host_indices else indices.to(gpu), updates.to(gpu)
    with pytest.raises(IndexError, match="987"):
        ti.alias_inplace_add(*on_gpu)
    assert torch.equal(on_gpu[0].cpu(), x)
    result = ti.alias_inplace_add(*on_gpu, mode="drop")
    assert torch.equal(result.cpu(), ti.alias_inplace_add(x, indices, updates, mode="drop"))


def test_a_zero_divisor_writes_nothing(gpu):
    x = torch.full((4,), 12, device=gpu)
    with pytest.raises(ValueError, match="zero"):
        ti.tensor_scatter_div_(x, [[0], [1]], torch.tensor([2, 0], device=gpu), mode="drop")
    assert x.tolist() == [12] * 4


def test_mixed_devices_are_both_named(gpu):
    x, indices, updates = problem(3)
    for arguments in [(x.to(gpu), indices, updates), (x, indices.to(gpu), updates)]:
        with pytest.raises(RuntimeError, match=r"cuda:0.*cpu|cpu.*cuda:0"):
            ti.alias_inplace_add(*arguments)


def test_scratch_comes_from_torch_and_goes_back(gpu):
    x, indices, updates = (tensor.to(gpu) for tensor in problem(100_000))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ti.alias_inplace_add(x, indices, updates)
    assert torch.cuda.memory_allocated() == before
    assert torch.cuda.max_memory_allocated() >= before + 16 * len(indices)


@SIZES
def test_a_device_that_is_not_the_current_one(gpu, entries):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    inputs = problem(entries)
    result = every_kernel(*(tensor.to("cuda:1") for tensor in inputs), "raise")
    assert torch.cuda.current_device() == gpu.index
    assert torch.equal(result.cpu(), every_kernel(*inputs, "raise"))
