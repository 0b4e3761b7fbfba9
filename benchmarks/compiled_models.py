"""Training steps under torch.compile and `enable`, beside stock PyTorch's faster mode."""

import contextlib
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import torch_inplace as ti
from benchmarks.allocations import allocations
from benchmarks.models import MODELS, step, within
from benchmarks.timing import best_of, print_header, print_row, race, show


def _first_step(name: str, scale: float, enabled: bool) -> float:
    """For a new process. The compiler gets empty caches, and first a small model to warm up on."""
    with (
        tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"],
        ti.enable() if enabled else contextlib.nullcontext(),
    ):
        step(torch.compile(torch.nn.GroupNorm(1, 8)), (torch.randn(8, 8),))
        model, arguments = MODELS[name](scale)
        start = time.perf_counter()
        step(torch.compile(model), arguments)
        return time.perf_counter() - start


def run_compile_times(only: str, scale: float) -> None:
    print_header("First compiled step", "Stock", "`enable`", "Ratio")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in (each for each in MODELS if only in each):
            stock, ours = pool.map(partial(_first_step, name, scale), (False, True))
            print_row([name, f"{stock:.1f} s", f"{ours:.1f} s", f"{ours / stock:.2f}"])


def run(only: str, scale: float) -> None:
    titles = "`enable`", "vs stock", "Stock's faster mode", "Peak memory"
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
        torch.testing.assert_close(calls["ours"](), calls["stock: eager"](), rtol=1e-3, atol=1e-4)
        compiled()
        peaks = {each: allocations(call).peak for each, call in calls.items()}
        times = race(calls)
        best, mode = best_of(times, "stock")
        gains += [best / times["ours"]] if "Mixtral" not in name else []
        share = f"{peaks['ours'] / peaks['stock: compiled']:.2f}"
        print_row([name, show(times["ours"]), f"{best / times['ours']:.2f}x", mode, share])
    if gains:
        print(f"\nGeometric mean on graphs: {statistics.geometric_mean(gains):.2f}x")
