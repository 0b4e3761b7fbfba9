"""A compiled write of one position into a 256 MB cache, beside cloning one of its four layers."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torch_inplace as ti
from benchmarks.allocations import allocations
from benchmarks.timing import Call, best_of, print_header, print_row, race, show

LAYERS, LENGTH, WIDTH = 4, 16_384, 1024
Write = Callable[[Tensor, Tensor, Tensor], object]

# Each writes `v` at a vector of positions on the cache's last axis but one.
WRITES: dict[str, Write] = {
    "ours": lambda x, i, v: ti.alias_inplace_update(x, i, v, dim=-2),
    "PyTorch: `index_copy_`": lambda x, i, v: x.index_copy_(-2, i, v),
    "PyTorch: `x[i] = v`": lambda x, i, v: x.__setitem__((..., i, slice(None)), v),
}


def whole(write: Write, cache: Tensor, position: Tensor, v: Tensor) -> None:
    write(cache, position, v)


def view(write: Write, cache: Tensor, position: Tensor, v: Tensor) -> None:
    write(cache[2], position, v[2])


def loop(write: Write, cache: Tensor, position: Tensor, v: Tensor) -> None:
    for layer in range(LAYERS):
        write(cache[layer], position, v[layer])


class Layers(torch.nn.Module):
    cache: Tensor

    def __init__(self, cache: Tensor) -> None:
        super().__init__()
        self.register_buffer("cache", cache)

    def forward(self, write: Write, position: Tensor, v: Tensor) -> None:
        loop(write, self.cache, position, v)


STEPS = {"whole tensor": whole, "`cache[layer]`": view, "loop over layers": loop}


def step(case: str, write: Write, cache: Tensor, **options: bool) -> Callable[..., None]:
    """The case as a function of the position and the values, compiled if there are options."""
    function = STEPS.get(case) or Layers(cache)
    compiled = torch.compile(function, fullgraph=True, **options) if options else function
    return partial(compiled, write, cache) if case in STEPS else partial(compiled, write)


@torch.no_grad()
def run() -> None:
    cache, position = torch.zeros(LAYERS, LENGTH, WIDTH), torch.tensor([LENGTH // 3])
    titles = ["Ours", "Allocated, MB", "Share of a layer's clone", "Stock PyTorch, compiled"]
    print_header("Write", "Shapes", *titles)
    for case in [*STEPS, "a module's buffer"]:
        for dynamic in (False, True):
            torch.compiler.reset()
            v = torch.randn(LAYERS, 1, WIDTH)
            expected = torch.zeros_like(cache)
            step(case, WRITES["PyTorch: `index_copy_`"], expected)(position, v)
            calls: dict[str, Call] = {"clone": cache[0].clone}
            for name, write in WRITES.items():
                calls[name] = partial(step(case, write, cache, dynamic=dynamic), position, v)
                cache.zero_()
                calls[name]()
                assert torch.equal(cache, expected), name
            times = race(calls)
            stock, spelling = best_of(times, "PyTorch")
            print_row(
                [
                    case,
                    "dynamic" if dynamic else "static",
                    show(times["ours"]),
                    f"{allocations(calls['ours']).total / 1e6:.1f}",
                    f"{times['ours'] / times['clone']:.2%} of {show(times['clone'])}",
                    f"{show(stock)} ({spelling})",
                ]
            )
