"""Training steps under torch.compile and `enable`, beside stock PyTorch's faster mode."""

import contextlib
import statistics
import time
from functools import partial

import torch

import torch_inplace as ti
from benchmarks.allocations import allocations
from benchmarks.models import MODELS, step, within
from benchmarks.timing import Call, best_of, print_header, print_row, race, show


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def run(only: str, scale: float) -> None:
    """Compile times count only if the compiler's caches are empty, so give it a new folder."""
    for around in (contextlib.nullcontext, ti.enable):
        with around():  # The first compilation also prepares headers.
            step(torch.compile(torch.nn.GroupNorm(1, 8)), (torch.randn(8, 8),))
    titles = "`enable`", "vs stock", "Stock's faster mode", "Peak memory", "Compile time"
    print_header("Compiled training step", *titles)
    gains = []
    for name, make in MODELS.items():
        if only not in name:
            continue
        torch.manual_seed(0)
        torch.compiler.reset()
        model, arguments = make(scale)
        compiled = partial(step, torch.compile(model), arguments)
        calls = {
            "ours": partial(within, ti.enable, compiled),
            "stock: compiled": compiled,
            "stock: eager": partial(step, model, arguments),
        }
        first = {each: _seconds(call) for each, call in calls.items()}
        torch.testing.assert_close(calls["ours"](), calls["stock: eager"](), rtol=1e-3, atol=1e-4)
        peaks = {each: allocations(call).peak for each, call in calls.items()}
        times = race(calls)
        best, mode = best_of(times, "stock")
        gains += [best / times["ours"]] if "Mixtral" not in name else []
        shares = (f"{of['ours'] / of['stock: compiled']:.2f}" for of in (peaks, first))
        print_row([name, show(times["ours"]), f"{best / times['ours']:.2f}x", mode, *shares])
    if gains:
        print(f"\nGeometric mean on graphs: {statistics.geometric_mean(gains):.2f}x")
