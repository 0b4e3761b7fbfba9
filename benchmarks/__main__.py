"""The CPU benchmark. It prints Markdown tables; run it with nothing else running."""

import argparse
import warnings
from pathlib import Path

import torch

from benchmarks import headline
from benchmarks.workloads import catalogue


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", default="", help="the workloads whose name contains this")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each workload's size")
    parser.add_argument("--width", type=int, help="replaces each workload's slice width")
    parser.add_argument("--no-peers", action="store_true", help="leave out JAX and TensorFlow")
    parser.add_argument("--plot", type=Path, help="where to save a plot of the headline table")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "index_reduce")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    workloads = {k: v for k, v in catalogue(args.scale, args.width).items() if args.only in k}
    rows = headline.run(workloads, peers=not args.no_peers)
    if args.plot:
        headline.plot(rows, args.plot)


main()
