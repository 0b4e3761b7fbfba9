"""The CPU benchmark. It prints Markdown tables; run it with nothing else running."""

import argparse
import os
import sys
import warnings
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
from benchmarks.workloads import catalogue

_SCALED_PARTS = {
    "spellings": spellings.run,
    "models": models.run,
    "compiled-models": compiled_models.run,
    "compile-times": compiled_models.run_compile_times,
    "audit": audit.run,
}
PARTS = [
    "headline",
    "variations",
    "threads",
    "sizes",
    "widths",
    "calls",
    "loops",
    "compiled",
    "segments",
    "torch_scatter",
    *_SCALED_PARTS,
    "sweep",
    "hashes",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", default=["headline"], help=f"all, or any of {PARTS}")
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
    workloads = {k: v for k, v in catalogue(args.scale, args.width).items() if args.only in k}
    for part in PARTS if args.parts == ["all"] else args.parts:
        torch.manual_seed(0)
        if part == "headline":
            rows = headline.run(workloads, peers=not args.no_peers)
            if args.plot:
                headline.plot(rows, args.plot)
        elif part in ("variations", "threads", "sizes"):
            getattr(cliffs, part)(workloads)
        elif part == "widths":
            cliffs.widths(workloads, args.scale)
        elif part == "calls":
            cliffs.small_calls()
        elif part == "loops":
            loops.run()
        elif part == "compiled":
            compiled.run()
        elif part == "segments":
            segments.run(args.only, args.scale, args.width)
        elif part in _SCALED_PARTS:
            _SCALED_PARTS[part](args.only, args.scale)
        elif part == "torch_scatter":
            against_torch_scatter.run(args.only)
        elif part == "sweep":
            sweep.run(args.only, args.scale, args.first_seed)
        elif part == "hashes":
            sweep.print_hashes(args.only, args.scale, args.first_seed)
        else:
            parser.error(f"there is no part named {part!r}")


if __name__ == "__main__":
    main()
