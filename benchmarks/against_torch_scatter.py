"""Our `torch_scatter` beside the real package, forward and backward."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_inplace.torch_scatter as ours
from benchmarks.timing import print_header, print_row, race

# Entries, groups and columns.
SIZES = {
    "large": (500_000, 50_000, 64),
    "large, one column": (2_000_000, 100_000, 1),
    "small": (600, 100, 16),
}
Call = Callable[[Any], Any]


def _calls(entries: int, groups: int, columns: int) -> Iterator[tuple[str, Tensor, Call]]:
    row = (columns,) if columns > 1 else ()
    src, pooled = (torch.randn(n, *row, requires_grad=True) for n in (entries, groups))
    index = torch.randint(groups, (entries,))
    in_order = index.sort().values
    indptr = torch.searchsorted(in_order, torch.arange(groups + 1))

    def call(name: str, values: Tensor, *args: Any, label: str = "", **options: Any) -> Any:
        return (
            name + label,
            values,
            lambda package: getattr(package, name)(values, *args, **options),
        )

    for name in ("sum", "mean", "mul", "max", "std", "softmax", "log_softmax", "logsumexp"):
        yield call(f"scatter_{name}", src, index, 0, dim_size=groups)
    for name in ("sum", "mean", "max"):
        yield call(f"segment_{name}_coo", src, in_order, dim_size=groups)
        yield call(f"segment_{name}_csr", src, indptr)
    yield call("gather_coo", pooled, in_order)
    yield call("gather_csr", pooled, indptr)
    for name in ("sum", "mean", "max", "softmax") if row else ():
        full = torch.randint(groups, (entries // 4, columns))
        part = src.detach()[: entries // 4].requires_grad_()
        yield call(f"scatter_{name}", part, full, 0, dim_size=groups, label=", full index")


def _first(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple) else result


def _step(call: Call, package: Any, values: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    result = _first(call(package))
    return result, torch.autograd.grad(result, values, gradient)[0]


def run(only: str) -> None:
    import torch_scatter as real

    if "inplace" in real.__version__:
        raise SystemExit("this torch_scatter is the stand-in; uninstall it to time the real one")
    gains: dict[str, dict[str, float]] = {size: {} for size in SIZES}
    for size, shape in SIZES.items():
        for name, values, call in (each for each in _calls(*shape) if only in each[0]):
            gradient = torch.randn_like(_first(call(ours)))
            steps = {p.__name__: partial(_step, call, p, values, gradient) for p in (ours, real)}
            torch.testing.assert_close(
                *(step()[0] for step in steps.values()), rtol=1e-3, atol=1e-3
            )
            mine, theirs = race(steps, rounds=15 if size == "small" else 3).values()
            gains[size][name] = theirs / mine
    print_header("Speed over torch_scatter's", *SIZES)
    for name in gains["large"]:
        print_row(
            [
                f"`{name}`",
                *(f"{each[name]:.2f}x" if name in each else "" for each in gains.values()),
            ]
        )
    means = (f"{statistics.geometric_mean(each.values()):.2f}x" for each in gains.values() if each)
    print_row(["geometric mean", *means])
