"""The CPU benchmark. It prints Markdown tables; run it with nothing else running."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks import (
    against_torch_scatter,
    audit,
    cliffs,
    compiled,
    compiled_models,
    headline,
    loops,
    models,
    segments,
    spellings,
    sweep,
)
from benchmarks.workloads import Workload, catalogue


def _workloads(args: argparse.Namespace) -> dict[str, Workload]:
    return {k: v for k, v in catalogue(args.scale, args.width).items() if args.only in k}


def _headline(args: argparse.Namespace) -> None:
    rows = headline.run(_workloads(args), peers=not args.no_peers)
    if args.plot:
        headline.plot(rows, args.plot)


PARTS: dict[str, Callable[[argparse.Namespace], object]] = {
    "headline": _headline,
    "variations": lambda args: cliffs.variations(_workloads(args)),
    "threads": lambda args: cliffs.threads(_workloads(args)),
    "sizes": lambda args: cliffs.sizes(_workloads(args)),
    "widths": lambda args: cliffs.widths(_workloads(args), args.scale),
    "calls": lambda _: cliffs.small_calls(),
    "loops": lambda _: loops.run(),
    "compiled": lambda _: compiled.run(),
    "segments": lambda args: segments.run(args.only, args.scale, args.width),
    "spellings": lambda args: spellings.run(args.only, args.scale),
    "torch_scatter": lambda args: against_torch_scatter.run(args.only),
    "models": lambda args: models.run(args.only, args.scale),
    "compiled-models": lambda args: compiled_models.run(args.only, args.scale),
    "compile-times": lambda args: compiled_models.run_compile_times(args.only, args.scale),
    "audit": lambda args: audit.run(args.only, args.scale),
    "sweep": lambda args: sweep.run(args.only, args.scale, args.first_seed),
    "hashes": lambda args: sweep.print_hashes(args.only, args.scale, args.first_seed),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", default=["headline"], help=f"all, or any of {[*PARTS]}")
    parser.add_argument("--only", default="", help="the workloads whose name contains this")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the work")
    parser.add_argument("--width", type=int, help="replaces each workload's slice width")
    parser.add_argument("--first-seed", type=int, default=0, help="of the sweep's calls")
    parser.add_argument("--no-peers", action="store_true", help="leave out JAX and TensorFlow")
    parser.add_argument("--plot", type=Path, help="where to save a plot of the headline table")
    args = parser.parse_args()
    if "THP_MEM_ALLOC_ENABLE" not in os.environ:
        # Huge pages spare stock PyTorch most page faults. It reads the setting only once.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "THP_MEM_ALLOC_ENABLE": "1"})
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler announces every start.
    warnings.filterwarnings("ignore", "index_reduce")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for part in PARTS if args.parts == ["all"] else args.parts:
        if part not in PARTS:
            parser.error(f"there is no part named {part!r}")
        torch.manual_seed(0)
        PARTS[part](args)


if __name__ == "__main__":
    main()
