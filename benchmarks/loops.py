"""Loops, forward and backward: writes beside a list and `stack`, reads beside `index_select`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torch_inplace as ti
from benchmarks.allocations import allocations
from benchmarks.timing import print_header, print_row, race, show

SHAPE = (32, 256)
TABLE = (8192, 128)
Loop = Callable[[Tensor, int, bool], Tensor]
Read = Callable[[Tensor, Tensor], Tensor]


def with_list(weight: Tensor, steps: int, reads: bool) -> Tensor:
    states = [weight.tanh()]
    for _ in range(1, steps):
        states.append((states[-1] * weight).tanh() if reads else weight.tanh())
    return torch.stack(states)


def with_buffer(
    read: Callable[[Tensor, int], Tensor],
    write: Callable[[Tensor, int, Tensor], object],
    weight: Tensor,
    steps: int,
    reads: bool,
) -> Tensor:
    buffer = ti.empty((steps, *SHAPE), weight.dtype)
    for t in range(steps):
        write(buffer, t, (read(buffer, t - 1) * weight).tanh() if reads and t else weight.tanh())
    return buffer


def gradient(loop: Loop, steps: int, reads: bool) -> Tensor:
    weight = torch.linspace(1.1, 2, SHAPE[0] * SHAPE[1]).view(SHAPE).requires_grad_()
    return torch.autograd.grad(loop(weight, steps, reads).sum(), weight)[0]


def one_backward_pass(read: Read, reads: int) -> Tensor:
    weight = torch.ones(TABLE, requires_grad=True)
    x = weight + 1
    rows = [read(x, i) for i in some_rows(reads)]
    return torch.autograd.grad(torch.stack(rows).square().sum(), weight)[0]


def a_backward_pass_each(read: Read, reads: int) -> Tensor:
    weight = torch.ones(TABLE, requires_grad=True)
    x = weight + 1
    for i in some_rows(reads):
        torch.autograd.backward(read(x, i).square().sum(), retain_graph=True)
    assert weight.grad is not None
    return weight.grad


def some_rows(reads: int) -> Tensor:
    return torch.randint(TABLE[0], (reads, 8), generator=torch.Generator().manual_seed(0))


def run_reads() -> None:
    spellings: dict[str, Read] = {
        "rows": ti.alias_inplace_read,
        "coordinates": lambda x, i: ti.gather_nd(x, i[:, None]),
        "stock": lambda x, i: x.index_select(0, i),
    }
    print_header(
        "Backward passes", "Reads", "`alias_inplace_read`", "`gather_nd`", "`index_select`"
    )
    for label, loop in [("one", one_backward_pass), ("one for each read", a_backward_pass_each)]:
        for reads in (64, 512):
            calls = {name: partial(loop, read, reads) for name, read in spellings.items()}
            for name in ("rows", "coordinates"):
                torch.testing.assert_close(calls[name](), calls["stock"](), rtol=0, atol=0)
            times = race(calls, rounds=5)
            print_row([label, f"{reads:,}", *(show(times[name]) for name in spellings)])


def run_writes() -> None:
    # MKL's first tanh can be inexact if several threads make it (pytorch/pytorch#188792).
    torch.ones(1).tanh()
    ours = partial(with_buffer, ti.alias_inplace_read, ti.alias_inplace_update)
    stock = partial(with_buffer, lambda x, t: x[t].clone(), Tensor.__setitem__)
    print_header("Loop", "Steps", "Ours", "List", "Time ratio", "Peak memory ratio", "`buf[t] = v`")
    for reads in (False, True):
        for steps in (256, 1024, 10_240):
            loops: dict[str, Loop] = {"ours": ours, "list": with_list}
            calls = {name: partial(gradient, loop, steps, reads) for name, loop in loops.items()}
            torch.testing.assert_close(calls["ours"](), calls["list"](), rtol=0, atol=0)
            peaks = {name: allocations(call).peak for name, call in calls.items()}
            # It is quadratic, so the longer loops would take minutes.
            if steps == 256:
                calls["stock"] = partial(gradient, stock, steps, reads)
            times = race(calls, rounds=5)
            print_row(
                [
                    "read and write" if reads else "write",
                    f"{steps:,}",
                    show(times["ours"]),
                    show(times["list"]),
                    f"{times['ours'] / times['list']:.2f}",
                    f"{peaks['ours'] / peaks['list']:.2f}",
                    show(times["stock"]) if "stock" in times else "",
                ]
            )


def run_compiled() -> None:
    def loop(weight: Tensor, steps: int) -> Tensor:
        return with_buffer(ti.alias_inplace_read, ti.alias_inplace_update, weight, steps, True)

    print_header("Steps that read and write", "Eager", "Compiled", "Time ratio")
    for steps in (32, 64):
        torch.compiler.reset()
        loops = {"eager": loop, "compiled": torch.compile(loop, fullgraph=True, dynamic=False)}
        calls = {
            name: partial(
                gradient, lambda weight, steps, _, run=run: run(weight, steps), steps, True
            )
            for name, run in loops.items()
        }
        torch.testing.assert_close(calls["compiled"](), calls["eager"](), rtol=1e-3, atol=1e-3)
        times = race(calls, rounds=15)
        ratio = times["compiled"] / times["eager"]
        print_row([str(steps), show(times["eager"]), show(times["compiled"]), f"{ratio:.2f}"])


def run() -> None:
    run_writes()
    run_compiled()
    run_reads()
