"""CUDA graphs, captured by hand and by torch.compile."""

import contextlib
import functools
import subprocess
import sys

import pytest
import torch
from steps import every_kernel, training_step

import torch_inplace as ti
from torch_inplace import functional, torch_scatter


def capture(function, *arguments):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*arguments)
    return graph, result


@pytest.mark.parametrize(("rows", "entries"), [(64, 1), (64, 1024), (64, 9000), (90_000, 9000)])
@pytest.mark.parametrize("mode", ["assert", "drop", "wrap", "raise"])
def test_a_replay_reads_the_new_indices(gpu, rows, entries, mode):
    x = torch.randn(rows, 8)
    static = (
        x.to(gpu, copy=True),
        torch.zeros(entries, dtype=torch.int64, device=gpu),
        torch.zeros(entries, 8, device=gpu),
    )
    graph, result = capture(every_kernel, *static, mode)
    beyond = 9 if mode in ("drop", "wrap") else 0
    for _ in range(3):
        indices, updates = (
            torch.randint(-beyond, rows + beyond, (entries,)),
            torch.randn(entries, 8),
        )
        static[1].copy_(indices)
        static[2].copy_(updates)
        graph.replay()
        assert torch.equal(result.cpu(), every_kernel(x, indices, updates, mode))
        assert torch.equal(static[0].cpu(), x)


@pytest.mark.parametrize("entries", [100, 9000])
@pytest.mark.parametrize("kept", [False, True], ids=["plain", "Groups"])
def test_a_whole_training_step(gpu, entries, kept):
    ends = torch.randint(64, (2, entries), device=gpu)
    ends = [ti.Groups(end, 64) for end in ends] if kept else ends
    eager = torch.randn(64, 8, device=gpu)
    training_step(eager, *ends, "assert")
    replayed = eager.clone()
    graph, positions = capture(training_step, replayed, *ends, "assert")
    for _ in range(3):
        graph.replay()
        assert torch.equal(positions, training_step(eager, *ends, "assert"))
        assert torch.equal(replayed, eager)


def test_assert_is_a_device_assertion(gpu):
    program = """
import torch, torch_inplace as ti
x = torch.zeros(3, device="cuda")
ti.alias_inplace_add(x, torch.tensor([3], device="cuda"), 1, mode="assert")
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "device-side assert" in done.stderr


@pytest.mark.parametrize("entries", [1, 32, 33, 2000])
def test_host_indices_are_frozen(gpu, entries):
    x, indices, updates = torch.randn(64, 8), torch.randint(64, (entries,)), torch.randn(entries, 8)
    on_gpu = x.to(gpu, copy=True), indices.clone(), updates.to(gpu)
    graph, result = capture(every_kernel, *on_gpu, "raise")
    on_gpu[1].zero_()
    for _ in range(2):
        graph.replay()
        assert torch.equal(result.cpu(), every_kernel(x, indices, updates, "raise"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ti.alias_inplace_update(x, four, zero)", "index out of range"),
        ("ti.tensor_scatter_div_(x, zero[None], zero, mode='drop')", "division by zero"),
    ],
)
def test_a_captured_fault_is_a_device_assertion(gpu, call, message):
    program = f"""
import torch, torch_inplace as ti
x, four, zero = (torch.tensor(v, device="{gpu}") for v in ([1, 2, 3], [4], [0]))
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    {call}
graph.replay()
torch.cuda.synchronize()
"""
    # The assertion ends the context, so it needs a process of its own.
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode != 0
    assert "device-side assert" in done.stderr
    assert message in done.stdout + done.stderr


def test_a_decoding_loop_with_reduce_overhead(gpu):
    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(2, 4, 16, 32))

        def forward(self, position, key):
            ti.alias_inplace_update(self.keys, position, key * 2, dim=2, mode="drop")
            return self.keys.amax(2)

    eager, cache = Cache(), Cache().to(gpu)
    # Without this option, Inductor would quietly run with no graph if it could not make one.
    with torch.no_grad(), torch._inductor.config.patch({"triton.cudagraph_or_error": True}):
        compiled = torch.compile(cache, mode="reduce-overhead", fullgraph=True)
        for t in range(18):
            position, key = torch.tensor([t]), torch.randn(2, 4, 1, 32)
            assert torch.equal(compiled(position.to(gpu), key.to(gpu)).cpu(), eager(position, key))
    assert torch.equal(cache.keys.cpu(), eager.keys)


def test_reduce_overhead_follows_a_position_on_the_host(gpu):
    x = torch.zeros(8, device=gpu)
    torch._dynamo.mark_static_address(x)
    compiled = torch.compile(lambda i: ti.alias_inplace_add(x, i, 1), mode="reduce-overhead")
    for t in range(len(x)):
        compiled(torch.tensor([t]))
    assert x.tolist() == [1] * len(x)


def test_bad_offsets_are_a_device_assertion(gpu):
    program = """
import torch, torch_inplace.torch_scatter as ts
ts.segment_csr(torch.ones(3, device="cuda"), torch.tensor([0, 2, 1], device="cuda"))
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "device-side assert" in done.stderr


def test_pytorchs_own_writes_under_enable(gpu):
    def step(x, rows):
        y = torch.zeros_like(x).index_add_(0, rows, x[rows].sin())
        return torch.autograd.grad(y.gather(0, rows[:, None].repeat(1, 8)).square().sum(), x)[0]

    x, rows = (
        torch.randn(64, 8, device=gpu, requires_grad=True),
        torch.randint(64, (9000,), device=gpu),
    )
    with ti.enable(strict=True):
        expected = step(x, rows)
        graph, gradient = capture(step, x, rows)
    graph.replay()
    assert torch.equal(gradient, expected)


def assign(x, rows, v):
    x = x * 2
    x[rows] = v
    return x


@pytest.mark.parametrize("masks", [False, True], ids=["host index", "mask"])
@pytest.mark.parametrize("learns", [False, True])
def test_compiled_writes_under_enable_follow_each_calls_index(gpu, masks, learns):
    torch.compiler.reset()
    compiled = torch.compile(assign, mode="reduce-overhead")
    x, v = torch.randn(64, 8, device=gpu), torch.randn(1, 8, device=gpu, requires_grad=learns)
    for _ in range(5):
        rows = torch.rand(64, device=gpu) < 0.5 if masks else torch.randperm(64)[:9]
        expected = assign(x, rows, v)
        with ti.enable():
            torch.compiler.cudagraph_mark_step_begin()
            assert torch.equal(compiled(x, rows, v), expected)


def test_enable_freezes_no_host_index_in_a_capture(gpu):
    x, v = torch.zeros(64, 8, device=gpu), torch.ones(2, 8, device=gpu)
    rows = torch.tensor([1, 2]).pin_memory()
    with ti.enable() as log, contextlib.suppress(RuntimeError):  # which is PyTorch's to raise
        capture(assign, x, rows, v)
    assert not log.taken and "on the host during a graph's capture" in str(log)


def with_host_arguments(x, rows, columns, number, offsets):
    return (
        functional.index_put(x, (rows, columns), number, accumulate=True),
        functional.embedding_bag(rows, x, offsets, mode="sum"),
        torch_scatter.segment_sum_csr(x, offsets),
    )


@pytest.mark.parametrize("captures", [False, True])
def test_host_arguments_are_read_before_the_call_returns(gpu, captures):
    x, rows = torch.randn(64, 8), torch.randint(64, (600,))
    host = [torch.randint(8, (600,)), torch.tensor(2.0), torch.tensor([0, 5, 64])]
    expected = with_host_arguments(x, rows, *host)
    arguments = x.to(gpu), rows.to(gpu), *(each.pin_memory() for each in host)
    with_host_arguments(*arguments)
    torch.cuda._sleep(200_000_000)
    graph, found = (
        capture(with_host_arguments, *arguments)
        if captures
        else (None, with_host_arguments(*arguments))
    )
    for each in arguments[2:]:
        each.zero_()
    if captures:
        graph.replay()
    assert all(torch.equal(a.cpu(), b) for a, b in zip(found, expected, strict=True))


def test_offsets_are_not_read_back_during_a_capture(gpu):
    x, rows, offsets = torch.randn(64, 8), torch.randint(64, (30,)), torch.tensor([0, 5, 9])
    bag = functools.partial(functional.embedding_bag, mode="sum", bounds="raise")
    arguments = [each.to(gpu) for each in (rows, x, offsets)]
    bag(*arguments)
    graph, found = capture(bag, *arguments)
    graph.replay()
    assert torch.equal(found.cpu(), bag(rows, x, offsets))
