"""Each function of `functional` beside PyTorch's own, forward and backward."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.timing import print_header, print_row, race, show
from torch_inplace import functional

# A label, a function's name, its arguments and its keywords.
Case = tuple[str, str, tuple[Any, ...], dict[str, Any]]

# The length of the indexed axis, of the index and of the other axis.
SIZES = {"small": (50, 50, 20), "large": (16_000, 64_000, 64)}


def cases(length: int, entries: int, width: int) -> Iterator[Case]:
    rows = torch.randint(length, (entries,))
    for dim, axis in enumerate(["first", "last"]):
        x, v = (torch.randn([n, width][:: 1 - 2 * dim]) for n in (length, entries))
        index, at = torch.randint(length, v.shape), f"{axis} axis"
        expanded = rows.unsqueeze(1 - dim).expand_as(v)
        yield at, "index_select", (x, dim, rows), {}
        yield at, "gather", (x, dim, index), {}
        yield at, "take_along_dim", (x, index, dim), {}
        yield at, "index_add", (x, dim, rows, v), {}
        yield at, "index_copy", (x, dim, rows, v), {}
        yield f"amax, {at}", "index_reduce", (x, dim, rows, v, "amax"), {}
        yield f"accumulate, {at}", "index_put", (x, [*[None] * dim, rows], v, True), {}
        yield at, "scatter", (x, dim, index, v), {}
        yield at, "scatter_add", (x, dim, index, v), {}
        yield f"expanded, {at}", "scatter_add", (x, dim, expanded, v), {}
        for reduce in ("amax", "mean", "prod"):
            options = {"include_self": reduce == "prod"}
            yield f"{reduce}, {at}", "scatter_reduce", (x, dim, index, v, reduce), options
    table, offsets = torch.randn(length, width), torch.arange(0, entries, 10)
    yield "", "embedding", (rows, table), {}
    for mode in ("sum", "mean", "max"):
        yield mode, "embedding_bag", (rows, table, offsets), {"mode": mode}


def stock(name: str) -> Callable[..., Tensor]:
    if name == "index_put":  # whose Python form takes no None
        return lambda x, i, v, add: (
            x.index_put(i, v, add) if len(i) == 1 else x.T.index_put(i[1:], v.T, add).T
        )
    return getattr(torch.nn.functional if name.startswith("embedding") else torch, name)


def _both_passes(function: Callable[..., Tensor], args: Any, kwargs: Any) -> Callable[[], object]:
    def is_float(value: Any) -> bool:
        return isinstance(value, Tensor) and value.is_floating_point()

    args = [each.detach().requires_grad_() if is_float(each) else each for each in args]
    leaves, gradient = list(filter(is_float, args)), torch.randn(function(*args, **kwargs).shape)
    return lambda: torch.autograd.grad(function(*args, **kwargs), leaves, gradient)


def _times(case: Case, backward: bool) -> dict[str, float]:
    _, name, args, kwargs = case
    functions = {"ours": getattr(functional, name), "stock": stock(name)}
    if backward:
        return race({team: _both_passes(f, args, kwargs) for team, f in functions.items()}, 5)
    calls = {team: partial(f, *args, **kwargs) for team, f in functions.items()}
    if name not in ("index_copy", "scatter"):  # in which PyTorch lets any repeat win
        torch.testing.assert_close(calls["ours"](), calls["stock"](), rtol=1e-4, atol=1e-4)
    return race(calls, 5)


def run(only: str, scale: float) -> None:
    length, entries, width = SIZES["large"]
    pairs = zip(
        cases(*SIZES["small"]), cases(int(length * scale), int(entries * scale), width), strict=True
    )
    print_header("Function", "Small: time added", "Large", "vs PyTorch", "With backward")
    ratios = []
    for small, large in pairs:
        title = f"`{large[1]}` {large[0]}"
        if only not in title:
            continue
        little, forward, both = _times(small, False), _times(large, False), _times(large, True)
        ratios.append([times["stock"] / times["ours"] for times in (forward, both)])
        added = f"{(little['ours'] - little['stock']) * 1e6:+.1f} µs"
        print_row([title, added, show(forward["ours"]), *(f"{each:.2f}x" for each in ratios[-1])])
    means = (f"**{statistics.geometric_mean(each):.2f}x**" for each in zip(*ratios, strict=True))
    print_row(["**geometric mean**", "", "", *means])
