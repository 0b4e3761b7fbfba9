"""Times the GPU benchmark's workloads with other values of each cut-over, and checks their bits.

    python -m benchmarks.gpu_sweep [WORD ...]

csrc/cuda/tuning.h explains the cut-overs, and holds their defaults.
"""

import contextlib
import statistics
from collections.abc import Iterator, Sequence

from benchmarks import gpu_timing as timing
from benchmarks.gpu import parse
from benchmarks.gpu_workloads import workloads
from torch_inplace._extension import C

VALUES = {
    "max_blocks": [2048, 131_072],
    "few_entries": [0, 128, 512],
    "block_entries": [0, 1024],
    "hot_members": [32, 96, 1024, 8192],
    "hot_blocks": [64, 1024, 4096],
    "cold_blocks": [0, 4096, 131_072],
    "atomic_bytes": [0, 16, 128],
    "carried_bytes": [0, 4],
    "table_bytes": [0, 128, 1024],
    "groups_per_entry": [1, 64],
}
_NOISE = 0.05


@contextlib.contextmanager
def tuned(**values: int) -> Iterator[None]:
    before = C.hooks.cuda_tuning()
    try:
        for name, value in values.items():
            C.hooks.tune_cuda(name, value)
        yield
    finally:
        for name, value in before.items():
            C.hooks.tune_cuda(name, value)


def main(arguments: Sequence[str] | None = None) -> None:
    make, words = parse(__doc__, arguments)
    ratios: dict[tuple[str, int], dict[str, float]] = {}
    for work in workloads(make, words):
        expected = timing.result_of(work.ours, work.our_arguments)
        # Timed calls write the first argument, and each check must start where the first did.
        start = work.our_arguments[0].clone(), *work.our_arguments[1:]
        default = timing.our_microseconds(work, make.device)
        for name, values in VALUES.items():
            for value in values:
                with tuned(**{name: value}):
                    if not timing.same_bits(timing.result_of(work.ours, start), expected):
                        raise AssertionError(f"{work.name}: {name}={value} changes the bits")
                    time = timing.our_microseconds(work, make.device)
                ratios.setdefault((name, value), {})[work.name] = time / default

    print("Times over the default's: their geometric mean, then those that differ.")
    for (name, value), found in ratios.items():
        mean = statistics.geometric_mean(found.values())
        print(f"{name}={value} (default {C.hooks.cuda_tuning()[name]}): {mean:.2f}")
        changed = sorted((ratio, work) for work, ratio in found.items() if abs(ratio - 1) > _NOISE)
        if changed:
            print("   ", "; ".join(f"{work} {ratio:.2f}" for ratio, work in changed))


if __name__ == "__main__":
    main()
