"""Random calls give the plain loop's bits or its error, and change no byte but the destination's.

TORCH_INPLACE_CASES sets how many seeds `test_seeded_cases` tries; `make fuzz` tries a million.
"""

import os
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_cases import Builder, Size, bytes_of
from table import OPS, each

from torch_inplace._extension import C

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

CASES = int(os.environ.get("TORCH_INPLACE_CASES", "4000"))
BATCH = 2000
THREADS = [1, 2, 3, 4, 5, 8, 20]
KIB, MIB = 1 << 10, 1 << 20

# Each gives sizes just under a cut-over in csrc/cpu, at it and just over it, for -1, 0 and 1.
CUT_OVERS = {
    "crosswise slices": lambda step: Size(5, 8 + step, 48),
    "a radix sort": lambda step: Size(40, 48 + step, 8),
    "few entries": lambda step: Size(90, 256 + step),
    "a slice of one cache line": lambda step: Size(90, 300, 64 + 16 * step),
    "a stretch of 16-bit sums": lambda step: Size(2, 5, 4 * KIB + 2 * step),
    "a second thread for wide slices": lambda step: Size(3, 6, 32 * KIB + 16 * step),
    "entries enough to share": lambda step: Size(3, 8 + step, 32 * KIB),
    "a column worth widening": lambda step: Size(600 + 2 * step, 300),
    "a copy in place of a first pass": lambda step: Size(50, 400 + step),
    "a second piece of a long run": lambda step: Size(4, 5, 4 * KIB + 16 * step),
    "a second thread for rows": lambda step: Size(70, 384 + step, 512),
}
COSTLY_CUT_OVERS = {
    "a chunk of entries": lambda step: Size(500, 4096 + step, 24),
    "a second thread for elements": lambda step: Size(6144, 6144 + step),
    "a second thread to read indices": lambda step: Size(900, 24576 + step),
    "a second owner of elements": lambda step: Size(128 * KIB + step, 7000),
    "elements beyond a core's cache": lambda step: Size(256 * KIB + step, 7000),
    "threads enough to deal": lambda step: Size(900, 12288 + step),
    "lines met twice": lambda step: Size(300_000, 37_500 + step),
    "more threads than scanners": lambda step: Size(700, 960 + step, 512),
    "threads enough to partition narrow slices": lambda step: Size(900, 49152 + step, 16),
    "updates beyond the cache": lambda step: Size(2100, 2048 + step, 4 * KIB),
    "a destination beyond the cache": lambda step: Size(2048 + step, 4200, 4 * KIB),
}


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@pytest.fixture(autouse=True)
def restored_afterwards(set_threads):
    set_threads(1)
    before = C.instruction_set()
    yield
    C.use_instruction_set(before)


def outcome(function, sample):
    try:
        return function(sample)
    except (IndexError, ValueError) as error:
        return error


def check(op, builder, threads=1):
    sample = builder.sample(op)
    storages = [storage.numpy() for storage in builder.storages]
    before = [storage.copy() for storage in storages]
    expected = outcome(op.expected, sample)

    C.use_instruction_set(builder.random.choice(["baseline", "avx2"]))
    torch.set_num_threads(threads)
    result = outcome(op, sample)
    torch.set_num_threads(1)

    if isinstance(expected, Exception) or isinstance(result, Exception):
        assert type(result) is type(expected), (result, expected)
    else:
        op.assert_matches(result, expected)
        if op.destination is not None:
            # The destination is the first tensor that a builder makes.
            bytes_of(result, before[0])[...] = bytes_of(result, storages[0])
    assert all(map(np.array_equal, storages, before)), "a byte outside the destination changed"


def check_seed(seed):
    random = Random(seed)
    op, luck = random.choice(OPS), random.random()
    cut_overs = COSTLY_CUT_OVERS if luck < 0.001 else CUT_OVERS if luck < 0.05 else None
    size = cut_overs and random.choice(list(cut_overs.values()))(random.randint(-1, 1))
    # A small call takes one thread anyway.
    threads = random.choice(THREADS) if size else 1
    check(op, Builder(random, random.choice(op.dtypes), size), threads)


@each(OPS)
@seeded(25)
@given(random=st.randoms())
def test_small_cases(op, random):
    check(op, Builder(random, random.choice(op.dtypes)))


@pytest.mark.parametrize("cut_over", CUT_OVERS | COSTLY_CUT_OVERS)
@pytest.mark.parametrize("step", [-1, 0, 1])
def test_both_sides_of_each_cut_over(cut_over, step):
    size, ops = (CUT_OVERS | COSTLY_CUT_OVERS)[cut_over](step), {op.name: op for op in OPS}
    for name, dtype, threads in [
        ("alias_inplace_update", torch.float32, 2),
        ("tensor_scatter_add_", torch.float32, 20),
        ("alias_inplace_sub", torch.float16, 3),
        ("gather_nd", torch.int32, 2),
    ]:
        check(ops[name], Builder(Random(cut_over + name), dtype, size, tame=True), threads)


@pytest.mark.parametrize("start", range(0, CASES, BATCH))
def test_seeded_cases(start):
    for seed in range(start, min(start + BATCH, CASES)):
        try:
            check_seed(seed)
        except Exception as error:
            raise AssertionError(f"check_seed({seed}) fails") from error


def tensorflow_twins(tf):
    from tensorflow.python.ops import inplace_ops

    def row_write(name):
        return lambda x, i, v: getattr(inplace_ops, name)(x, i, v)

    return {
        **{f"inplace_{r}": row_write(f"inplace_{r}") for r in ("update", "add", "sub")},
        **{
            f"tensor_scatter_{r}": getattr(tf, f"tensor_scatter_nd_{r}")
            for r in ("update", "add", "sub", "min", "max")
        },
        "scatter_nd": tf.scatter_nd,
        "gather_nd": tf.gather_nd,
        "select": lambda cond, t, e: tf.raw_ops.Select(condition=cond, x=t, y=e),
        "concat": lambda *tensors: tf.concat(tensors, 0),
        "split": tf.split,
    }


def test_tensorflow_agrees():
    """Where docs/migrating.md says that it does: without NaNs, broadcasts or 16-bit sums."""
    twins = tensorflow_twins(pytest.importorskip("tensorflow"))
    dtypes = [torch.int32, torch.int64, torch.float32, torch.float64]

    @seeded(600)
    @given(
        st.sampled_from([op for op in OPS if op.name in twins]),
        st.sampled_from(dtypes),
        st.randoms(),
    )
    def compare(op, dtype, random):
        sample = Builder(random, dtype, tame=True).sample(op)
        if "inplace" in op.name:
            x, i, v = sample.args
            sample.args, sample.kwargs = (x, i * 3 - 7, v), {"mode": "wrap"}
        theirs = twins[op.name](*sample.map(torch.Tensor.numpy).args)
        parts = theirs if isinstance(theirs, list) else [theirs]
        op.assert_matches(op(sample), [torch.tensor(part.numpy()) for part in parts])

    compare()
