"""Random calls give the plain loop's bits or its error, and change no byte but the destination's.

TORCH_INPLACE_CASES sets how many seeds `test_seeded_cases` tries; `make fuzz` tries a million.
"""

import os
from collections import Counter
from contextlib import nullcontext
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_cases import Builder, Size, bytes_of
from strategies import HASHED, STRATEGIES, steered, taken_strategy
from table import OPS, each

from torch_inplace._extension import C

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

CASES = int(os.environ.get("TORCH_INPLACE_CASES", "4000"))
BATCH = 2000
KIB = 1 << 10

# Each gives sizes just under a cut-over within a strategy, at it and just over it, for -1, 0 and 1.
CUT_OVERS = {
    "a short loop": lambda step: Size(5, 8 + step, 48),
    "scratch beyond the stack": lambda step: Size(90, 256 + step),
    "a slice of one cache line": lambda step: Size(90, 300, 64 + 16 * step),
    "a tile of totals": lambda step: Size(2, 5, 8 * KIB + 2 * step),
    "a second share of columns": lambda step: Size(3, 6, 4 * KIB + 16 * step),
    "a column worth widening": lambda step: Size(600 + 2 * step, 300),
    "a copy in place of a first pass": lambda step: Size(50, 400 + step),
    "groups for only the keys in use": lambda step: Size(2400 + step, 300, 8),
    "a chunk of members": lambda step: Size(1, 1024 + step, 8),
    "a chunk of entries": lambda step: Size(500, 4096 + step, 24),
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


def check(op, builder, threads=1, strategy=None):
    """Returns the strategy that ran. On one thread and with none named, nothing is steered."""
    sample = builder.sample(op)
    storages = [storage.numpy() for storage in builder.storages]
    before = [storage.copy() for storage in storages]
    expected = outcome(op.expected, sample)

    C.use_instruction_set(builder.random.choice(["baseline", "avx2"]))
    torch.set_num_threads(threads)
    small_caches = builder.random.random() > 0.5
    with steered(strategy, small_caches) if strategy or threads > 1 else nullcontext():
        taken_strategy()
        result = outcome(op, sample)
        taken = taken_strategy()
    torch.set_num_threads(1)

    if isinstance(expected, Exception) or isinstance(result, Exception):
        assert type(result) is type(expected), (result, expected)
    else:
        op.assert_matches(result, expected)
        if op.destination is not None:
            # The destination is the first tensor that a builder makes.
            bytes_of(result, before[0])[...] = bytes_of(result, storages[0])
    assert all(map(np.array_equal, storages, before)), "a byte outside the destination changed"
    return taken


def check_seed(seed):
    random = Random(seed)
    op, size = random.choice(OPS), None
    if random.random() < 0.03:
        size = random.choice(list(CUT_OVERS.values()))(random.randint(-1, 1))
    elif random.random() < 0.2:
        size = Size(random.randint(1, 200), random.randint(1, 200), random.choice([0, 0, 12, 40]))
    threads = random.choice([2, 3, 4, 5, 8, 20]) if size or random.random() < 0.1 else 1
    strategy = random.choice([None, None, *STRATEGIES])
    # Only these can take a hashed stage, which a batch would otherwise reach a handful of times.
    halves = [each for each in op.dtypes if each in (torch.float16, torch.bfloat16)]
    dtype = random.choice(halves if halves and strategy == HASHED else op.dtypes)
    return check(op, Builder(random, dtype, size), threads, strategy)


@each(OPS)
@seeded(25)
@given(random=st.randoms(), strategy=st.sampled_from([None, *STRATEGIES]))
def test_small_cases(op, random, strategy):
    check(op, Builder(random, random.choice(op.dtypes)), strategy=strategy)


@pytest.mark.parametrize("cut_over", CUT_OVERS)
@pytest.mark.parametrize("step", [-1, 0, 1])
def test_both_sides_of_each_cut_over(cut_over, step):
    size, ops = CUT_OVERS[cut_over](step), {op.name: op for op in OPS}
    for name, dtype, threads in [
        ("alias_inplace_update", torch.float32, 2),
        ("tensor_scatter_add_", torch.float32, 5),
        ("alias_inplace_sub", torch.float16, 3),
        ("gather_nd", torch.int32, 2),
    ]:
        for strategy in Random(f"{cut_over} {name} {step}").sample(list(STRATEGIES), 3):
            builder = Builder(Random(cut_over + name), dtype, size, tame=True)
            check(ops[name], builder, threads, strategy)


@pytest.mark.parametrize("start", range(0, CASES, BATCH))
def test_seeded_cases(start):
    taken = Counter()
    for seed in range(start, start + BATCH):
        try:
            taken[check_seed(seed)] += 1
        except Exception as error:
            raise AssertionError(f"check_seed({seed}) fails") from error
    assert all(taken[strategy] for strategy in STRATEGIES), taken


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
