"""Thousands of seeded, ordinary calls, each timed beside stock PyTorch. It prints the worst."""

import hashlib
import random
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_inplace as ti
from benchmarks.timing import print_header, print_row, show
from torch_inplace import functional as F

_DTYPES = [torch.float32] * 6 + [torch.bfloat16, torch.float16, torch.float64, torch.int64]
_DTYPES += [torch.int32, torch.int16, torch.uint8, torch.bool, torch.complex64]
_MOST_ELEMENTS = 2**20
_SECONDS = 0.002


@dataclass
class Call:
    kind: str
    details: str
    ours: Callable[..., Tensor]
    stock: Callable[..., Tensor]
    operands: tuple[Tensor, ...]  # those that may have gradients
    in_place: bool = False


class Draw(random.Random):
    def size(self, most: float) -> int:
        return int(max(most, 1) ** self.random())

    def values(self, shape: list[int], dtype: torch.dtype, layout: str = "contiguous") -> Tensor:
        if layout == "transposed":
            return self.values(shape[::-1], dtype).permute(*reversed(range(len(shape))))
        if layout == "with gaps":
            return self.values([*shape[:-1], 2 * shape[-1]], dtype)[..., ::2]
        return (torch.rand(shape) + 0.5).to(dtype)

    def index(self, shape: list[int], size: int, pattern: str) -> Tensor:
        spread = torch.rand(shape) ** (4 if pattern == "skewed" else 1)
        index = (spread * size).long().clamp(max=size - 1)
        return index.sort().values if pattern == "sorted" else index

    def call(self) -> Call:
        dtype, width = self.choice(_DTYPES), self.choice([1, self.size(16), self.size(1024)])
        length, entries = (self.size(_MOST_ELEMENTS / width) for _ in range(2))
        dim = self.choice([0, 0, 1]) if width > 1 else 0
        layout = self.choice(["contiguous"] * 6 + ["transposed", "with gaps"])
        pattern = self.choice(["uniform", "uniform", "sorted", "skewed"])
        shapes = [[n, width][:: 1 - 2 * dim] if width > 1 else [n] for n in (length, entries)]
        x, v = self.values(shapes[0], dtype, layout), self.values(shapes[1], dtype)
        rows, index = (self.index(each, length, pattern) for each in ([entries], shapes[1]))
        both_ends = rows - length * (torch.rand(entries) < 0.5)
        mask, parts = torch.rand(x.shape) < 0.5, max(1, min(entries, 300, len(x)))
        key, listed = (slice(None),) * dim, rows[:1000].tolist()

        def set_rows(x: Tensor, i: Any, v: Any) -> Tensor:
            x[(*key, i)] = v
            return x

        def spelled(name: str, *args: Any, **options: Any) -> tuple[Any, Any]:
            def call(function: Any, x: Tensor, *v: Tensor) -> Tensor:
                return function(x, *args[:2], *v, *args[2:], **options)

            return partial(call, getattr(F, name)), partial(call, getattr(Tensor, name))

        reads = {
            "index_select": spelled("index_select", dim, rows),
            "gather": spelled("gather", dim, index),
            "read from both ends": (
                lambda x: ti.alias_inplace_read(x, both_ends, dim=dim),
                lambda x: x[(*key, both_ends)],
            ),
            "read a list": (
                lambda x: ti.alias_inplace_read(x, listed, dim=dim),
                lambda x: x[(*key, listed)],
            ),
            "select": (lambda x: ti.select(mask, x, x), lambda x: torch.where(mask, x, x)),
            "concat": (lambda x: ti.concat(x.chunk(parts)), lambda x: torch.cat(x.chunk(parts))),
            "set a row to a number_": (
                lambda x: ti.alias_inplace_update(x, 0, 1, dim=dim),
                lambda x: set_rows(x, 0, 1),
            ),
        }
        writes = {
            "update rows_": (
                lambda x, v: ti.alias_inplace_update(x, rows, v, dim=dim),
                lambda x, v: set_rows(x, rows, v),
            ),
            "add rows_": (
                lambda x, v: ti.alias_inplace_add(x, rows, v, dim=dim),
                lambda x, v: x.index_add_(dim, rows, v),
            ),
            "index_add": spelled("index_add", dim, rows, alpha=1),
            "index_copy_": spelled("index_copy_", dim, rows),
            "scatter_": spelled("scatter_", dim, index),
            "scatter_add_": spelled("scatter_add_", dim, index),
        }
        if not dtype.is_complex and dtype != torch.bool:
            writes["index_reduce_"] = spelled("index_reduce_", dim, rows, "amax")
            writes["scatter_reduce"] = spelled(
                "scatter_reduce", dim, index, self.choice(["amax", "mean"])
            )
        kind = self.choice([*reads, *writes])
        details = f"{str(dtype)[6:]} {shapes[0]} {layout}, {entries} {pattern} on axis {dim}"
        operands = (x,) if kind in reads else (x, v)
        return Call(kind, details, *(reads | writes)[kind], operands, kind.endswith("_"))


def _step(function: Callable[..., Tensor], call: Call, backward: bool) -> Callable[[], object]:
    if not backward:
        return partial(function, *call.operands)
    x, *rest = leaves = [each.detach().requires_grad_() for each in call.operands]

    def forward() -> Tensor:
        return function(x.clone() if call.in_place else x, *rest)

    gradient = torch.ones(forward().shape, dtype=x.dtype)
    return lambda: torch.autograd.grad(forward(), leaves, gradient)


def _least_seconds(steps: list[Callable[[], object]], rounds: int) -> list[float]:
    """With so little time for each, the least is steadier than the median."""
    least = [float("inf")] * len(steps)
    for _ in range(rounds + 1):
        for at, step in enumerate(steps):
            repeats, began = max(1, int(_SECONDS / least[at])), time.perf_counter()
            for _ in range(repeats):
                step()
            least[at] = min(least[at], (time.perf_counter() - began) / repeats)
    return least


def _drawn(seed: int) -> tuple[Call, bool]:
    """A call, and whether its backward pass is timed too."""
    torch.manual_seed(seed)
    draw = Draw(seed)
    call = draw.call()
    return call, draw.random() < 0.3 and call.operands[0].is_floating_point()


def print_hashes(only: str, scale: float, first_seed: int) -> None:
    """Of the same calls' results and gradients. A change of the kernels must leave them alone."""
    hashes: dict[str, Any] = defaultdict(hashlib.sha256)
    for seed in range(first_seed, first_seed + int(2000 * scale)):
        call, _ = _drawn(seed)
        if only not in call.kind:
            continue
        learns = call.operands[0].is_floating_point()
        x, *rest = leaves = [each.detach().requires_grad_(learns) for each in call.operands]
        found = [call.ours(x.clone() if call.in_place else x, *rest)]
        if learns:
            found += torch.autograd.grad(found, leaves, torch.rand(found[0].shape).to(x.dtype))
        for tensor in found:
            dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
            hashes[call.kind].update(dense.view(torch.uint8).numpy())
    print_header("Call", "Hash")
    for kind, digest in sorted(hashes.items()):
        print_row([kind, digest.hexdigest()[:16]])


def run(only: str, scale: float, first_seed: int = 0) -> None:
    least: dict[int, list[float]] = {}
    labels: dict[int, tuple[str, str]] = {}
    seeds = list(range(first_seed, first_seed + int(2000 * scale)))
    # A slow call may have met a busy moment, so both sides of it are timed again later.
    for rounds in (2, 4, 4):
        for seed in seeds:
            call, backward = _drawn(seed)
            labels[seed] = call.kind + ", backward" * backward, call.details
            if only in labels[seed][0]:
                steps = [_step(function, call, backward) for function in (call.ours, call.stock)]
                seconds = _least_seconds(steps, rounds)
                least[seed] = list(map(min, seconds, least.get(seed, seconds)))
        seeds = [seed for seed, (ours, stock) in least.items() if ours > 1.1 * stock]
    found = [(ours / stock, ours, *labels[seed], seed) for seed, (ours, stock) in least.items()]
    found.sort(reverse=True)

    print_header("Times stock's time", "Ours", "Call", "Operands", "Seed")
    for ratio, seconds, kind, details, seed in found[:40]:
        print_row([f"{ratio:.2f}", show(seconds), kind, details, str(seed)])
    by_kind = defaultdict(list)
    for ratio, _, kind, *_ in found:
        by_kind[kind].append(ratio)
    print_header("Call", "Drawn", "Median", "At most 1.1", "At most 1.5", "Worst")
    for kind, ratios in [*sorted(by_kind.items()), ("**all**", [row[0] for row in found])]:
        shares = (f"{sum(r <= most for r in ratios) / len(ratios):.1%}" for most in (1.1, 1.5))
        print_row(
            [kind, str(len(ratios)), f"{ratios[len(ratios) // 2]:.2f}", *shares, f"{ratios[0]:.2f}"]
        )
