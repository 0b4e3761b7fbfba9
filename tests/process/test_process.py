"""Living in a process: beside other threads, across a fork, for long, and short of memory."""

import contextlib
import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
import torch
from isolation import isolated, mapped_bytes, memory_cap
from refusals import refused, with_history
from table import values

import torch_inplace as ti

MIB = 1 << 20


@contextlib.contextmanager
def beside(step):
    """Another thread repeats `step` until the block ends."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


def test_calls_from_several_threads_give_their_own_results():
    def work(arguments):
        x, i, v = arguments
        x, v = x.clone(), v.clone().requires_grad_()
        for _ in range(3):
            x = ti.tensor_scatter_max(ti.alias_inplace_add(x, i, v), i[:, None], v)
            x = ti.select(x > 3, x, 0)
        return x, *torch.autograd.grad(x.sum(), v)

    # The larger results come from the recycled blocks, which all threads share.
    shapes = [(9, 3), (300, 64), (20_000, 64), (20_000, 64)] * 3
    calls = [(values((n, w)), torch.randint(n, (4000,)), values((4000, w))) for n, w in shapes]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, calls))
    for results, arguments in zip(together, calls, strict=True):
        for result, alone in zip(results, work(arguments), strict=True):
            reference.assert_same_bits(result, alone)


@pytest.mark.parametrize("v", [torch.ones(()), 1.0], ids=["direct", "through torch.ops"])
def test_other_threads_run_during_a_call(v):
    x, i = torch.zeros(8, 64), torch.zeros(200_000, dtype=torch.int64)
    total, seen = memoryview(x.numpy())[:1], set()

    def look():
        seen.add(total.tolist()[0][0] % len(i))
        threading.Event().wait(1e-5)

    # With no switches forced, the other thread can see a half-done sum only if the GIL is free.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        with beside(look):
            for _ in range(2000):
                x.zero_()
                ti.alias_inplace_add(x, i, v)
                if seen - {0}:
                    break
    finally:
        sys.setswitchinterval(interval)
    assert seen - {0}


@isolated
def test_indices_that_change_during_a_call_never_lead_outside():
    rows, guard = 3000, 3000
    i = torch.zeros(60_000, dtype=torch.int64)
    spots = i.numpy()[::997]
    wild = itertools.cycle([0, rows, 1, -rows - 1, 2, 2**40, 3, -(2**62), rows - 1])

    def change():
        spots[:] = next(wild)

    sys.setswitchinterval(1e-5)
    cases = itertools.product(
        [1, 2, 20], [(), (3,), (40,)], [torch.float32, torch.bfloat16], ["raise", "drop", "wrap"]
    )
    written = 0
    with beside(change):
        for threads, rest, dtype, mode in cases:
            torch.set_num_threads(threads)
            storage = torch.full((guard + rows + guard, *rest), -1, dtype=dtype)
            x, one = storage[guard:-guard].zero_(), torch.ones((), dtype=dtype)
            for _ in range(8):
                with contextlib.suppress(IndexError):
                    ti.alias_inplace_add(x, i, one, mode=mode)
                    written += 1
                with contextlib.suppress(IndexError):
                    ti.tensor_scatter_max(x, i[:, None], one, mode=mode)
                with contextlib.suppress(IndexError):
                    assert ti.alias_inplace_read(x, i, mode=mode).min() >= 0
            assert storage[:guard].eq(-1).all()
            assert storage[-guard:].eq(-1).all()
    assert written > 0


@isolated
def test_indices_that_come_to_repeat_during_a_sparse_16_bit_sum_never_lead_outside():
    rows, guard = 1 << 20, 3000
    i = torch.zeros(60_000, dtype=torch.int64)
    distinct = torch.randperm(rows)[: len(i)].numpy()
    lists = itertools.cycle([distinct, distinct % 7, distinct[: len(i) // 2].repeat(2)])

    def change():
        i.numpy()[:] = next(lists)

    sys.setswitchinterval(1e-5)
    storage = torch.full((guard + rows + guard,), -1, dtype=torch.bfloat16)
    x, ones = storage[guard:-guard].zero_(), torch.ones(len(i), dtype=torch.bfloat16)
    with beside(change):
        for _ in range(200):
            ti.alias_inplace_add(x, i, ones)
    assert x.min() == 0 < x.max()
    assert storage[:guard].eq(-1).all()
    assert storage[-guard:].eq(-1).all()


@isolated
def test_a_call_that_meets_a_changed_index_writes_all_else_or_nothing():
    entries, guard = 60_000, 3000
    i = torch.randint(3000, (entries,))
    spots, wild = i.numpy()[::997], itertools.cycle([0, 2**40, 1, -(2**62)])

    def change():
        spots[:] = next(wild)

    sys.setswitchinterval(1e-5)
    with beside(change):
        for threads, rows, width in itertools.product([1, 2, 8], [3000, 20_000], [1, 3]):
            torch.set_num_threads(threads)
            v = torch.ones(entries, width)
            for _ in range(12):
                storage = torch.zeros(guard + rows + guard, width)
                x = storage[guard:-guard]
                try:
                    ti.alias_inplace_add(x, i, v)
                except IndexError:
                    assert not storage.any()
                else:
                    assert storage.sum() == x.sum() >= (entries - len(spots)) * width


@isolated
def test_forked_data_loader_workers():
    def histogram(seed):
        i = torch.randint(20_000, (50_000,), generator=torch.Generator().manual_seed(seed))
        return ti.scatter_nd(i[:, None], torch.ones(len(i), 64), [20_000, 64])

    # The parent has started its thread pool and filled its cache of blocks.
    expected = [histogram(seed) for seed in range(6)]
    histogram(0)
    loader = torch.utils.data.DataLoader(
        range(6), None, collate_fn=histogram, num_workers=2, multiprocessing_context="fork"
    )
    for result, wanted in zip(loader, expected, strict=True):
        assert torch.equal(result, wanted)


@isolated
def test_a_million_calls_leak_nothing():
    x, v, i, mask = values((8, 4)), values((2, 4)), torch.tensor([1, 1]), torch.ones(8).bool()
    row, bad, coordinates, weight = v[0], torch.tensor([1, 8]), i[:, None], with_history(v)

    def fail(function, *args):
        with contextlib.suppress(IndexError, TypeError, ValueError):
            function(*args)
            raise AssertionError("it was accepted")

    def a_hundred_calls():
        for _ in range(15):
            ti.alias_inplace_update(x, 3, row)
            ti.alias_inplace_update(x, i, v)
            ti.tensor_scatter_add(x, coordinates, v)
            ti.gather_nd(x, coordinates)
            ti.select(mask, x, x)
            ti.alias_inplace_read(x, 2)
        ti.concat(ti.split(x, [3, 5]))
        ti.alias_inplace_update(x, [0], 1.0)
        ti.alias_inplace_read(ti.alias_inplace_add(ti.deep_copy(x), i, weight), i)
        fail(ti.alias_inplace_add, x, bad, v)
        fail(ti.inplace_update, x, bad, weight)
        fail(ti.alias_inplace_add, x, i, x)
        fail(ti.gather_nd, x, [[0], [0.5]])

    def state(rounds):
        for _ in range(rounds):
            a_hundred_calls()
        gc.collect()
        return mapped_bytes(), [sys.getrefcount(each) for each in (x, v, i, bad, weight)]

    (before, references), (after, later_references) = state(200), state(10_000)
    assert later_references == references
    # One tensor leaked in each round would take more than this.
    assert after - before < MIB


@isolated
def test_a_failed_allocation_leaves_the_destination_intact():
    torch.set_num_threads(1)
    count = 40_000_000
    i = torch.ones((), dtype=torch.int64).expand(count)
    halves, floats = values((9, 64), torch.bfloat16), with_history(values((9, 2)))
    square, many = torch.rand(6000, 6000), torch.ones(()).expand(count, 2)
    for x, write in [
        (halves, lambda: ti.alias_inplace_add(halves, i, 1)),  # the kernel's scratch
        (floats, lambda: ti.alias_inplace_update(floats, i, many)),  # the saved indices
        (floats, lambda: ti.tensor_scatter_mul_(floats, i[:, None], many)),
        (square, lambda: ti.alias_inplace_add(square, None, square.T)),  # a copy of an alias
        (square, lambda: ti.select(False, square, square.T, out=square)),
    ]:
        with refused(RuntimeError, "DefaultCPUAllocator: can't", x), memory_cap(64 * MIB):
            write()
    counts, bins = torch.zeros(16, dtype=torch.int64), torch.zeros(count // 2, dtype=torch.int64)
    bins[-1] = 16
    with refused(IndexError, "out of range", counts), memory_cap(64 * MIB):
        ti.alias_inplace_add(counts, bins, 1)  # which is written, and then undone
    assert ti.alias_inplace_update(halves, 0, 5)[0].tolist() == [5] * 64
