"""Times whole training steps on a GPU, eager and compiled, with `enable` and without.

python -m benchmarks.gpu_models [WORD ...]
"""

import contextlib
from collections.abc import Sequence
from functools import partial

import torch

import torch_inplace as ti
from benchmarks import gpu_timing as timing
from benchmarks.gpu import parse, row
from benchmarks.models import MODELS, distinct_results, step


def main(arguments: Sequence[str] | None = None) -> None:
    make, words = parse(__doc__, arguments)
    row("", "`enable`, µs", "vs stock", "results: stock", "`enable`")
    for name, build in MODELS.items():
        if words and not any(word in name for word in words):
            continue
        try:
            model, inputs = build(5 / make.shrink)
        except ImportError as error:
            print(f"{name} is left out, since {error.name} is missing")
            continue
        model, inputs = model.to(make.device), tuple(each.to(make.device) for each in inputs)
        torch.compiler.reset()
        for mode, forward in {"eager": model, "compiled": torch.compile(model)}.items():
            call, times, counts, results = partial(step, forward, inputs), [], [], []
            for around in (contextlib.nullcontext, ti.enable):
                with around():
                    results.append(call())
                    times.append(timing.microseconds(call, make.device))
                    counts.append(str(distinct_results(call, runs=4)))
            torch.testing.assert_close(*results, rtol=1e-2, atol=1e-3)
            row(f"{name}, {mode}", f"{times[1]:.0f}", f"{times[0] / times[1]:.2f}x", *counts)


if __name__ == "__main__":
    main()
