"""A loop of in-place writes, forward and backward, beside a list and `stack`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torch_inplace as ti
from benchmarks.allocations import allocations
from benchmarks.timing import print_header, print_row, race, show

SHAPE = (32, 256)
Loop = Callable[[Tensor, int, bool], Tensor]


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


def run() -> None:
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
