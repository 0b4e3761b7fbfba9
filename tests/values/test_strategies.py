"""Every way of sharing out the work, on the same inputs. Bits never depend on which is taken."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
import torch
from reference import assert_same_bits
from strategies import (
    BUCKETS_OF_ELEMENTS,
    COLUMNS,
    ELEMENTS,
    GROUPED,
    HASHED,
    STAGED,
    STAGED_BUCKETS,
    STRATEGIES,
    steered,
    taken_strategy,
)
from table import values

import torch_inplace as ti
from benchmarks.allocations import allocations
from torch_inplace import functional

THREADS = [1, 2, 3, 8, 20]

# rows, width, entries
LAYOUTS = {
    "few wide rows": (5, 4000, 9),
    "elements": (5000, 1, 9000),
    "few elements": (7, 1, 3000),
    "pairs": (500, 2, 900),
    "narrow": (500, 3, 4500),
    "sparse quadruples": (30_000, 4, 900),
    "nearly a line": (1500, 15, 2900),
    "rows": (300, 40, 900),
    "rows of whole lines": (400, 64, 350),
    "one row": (1, 96, 1100),
}


@pytest.fixture
def small_caches():
    with steered(small_caches=True):
        yield


def every_way(set_threads, strategies=STRATEGIES):
    """Forces each strategy in turn, on each number of threads, and yields both."""
    for turn, threads in enumerate(THREADS):
        set_threads(threads)
        for strategy in strategies:
            with steered(strategy, small_caches=turn % 2):
                yield strategy, threads


def in_rounds(x, i, v, reduction):
    """The plain loop, taking at once all the entries that are their row's n-th."""
    kept = (i >= 0).nonzero()[:, 0]
    order = kept[i[kept].argsort(stable=True)]
    rank = torch.arange(len(order)) - torch.searchsorted(i[order], i[order])
    result, v = x.float().numpy().copy(), v.float().numpy()
    for entries in order[rank.argsort(stable=True)].split(rank.bincount().tolist()):
        rows = i[entries].numpy()
        result[rows] = reference.COMBINE[reduction](result[rows], v[entries.numpy()])
    return torch.from_numpy(result).to(x.dtype)


def test_rounds_are_the_plain_loop():
    x, i, v = values((5, 3)), torch.randint(-1, 5, (200,)), values((200, 3))
    assert_same_bits(in_rounds(x, i, v, "add"), reference.write_rows(x, i, v, "add", mode="drop"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [
        ("update", torch.float32),
        ("add", torch.float32),
        ("add", torch.bfloat16),
        ("max", torch.half),
    ],
    ids=str,
)
def test_scatter(layout, reduction, dtype, instruction_set, set_threads):
    rows, width, entries = LAYOUTS[layout]
    x, v = torch.randn(rows, width).to(dtype), torch.randn(entries, width).to(dtype)
    for mode, lowest, index_dtype in [("raise", 0, torch.int64), ("drop", -1, torch.int32)]:
        i = torch.randint(lowest, rows, (entries,))
        expected = in_rounds(x, i, v, reduction).view(torch.int16)
        scatter = getattr(ti, f"tensor_scatter_{reduction}_")
        for way in every_way(set_threads):
            result = scatter(x.clone(), i[:, None].to(index_dtype), v, mode=mode)
            assert torch.equal(result.view(torch.int16), expected), (mode, way)


FOR_16_BIT_SUMS = {STAGED, HASHED, STAGED_BUCKETS, GROUPED}
FOR_SHORT_SLICES = {BUCKETS_OF_ELEMENTS, STAGED_BUCKETS}


@pytest.mark.parametrize(
    ("shape", "dim", "dtype", "able"),
    [
        ((50, 3), 0, torch.float32, STRATEGIES.keys() - {HASHED}),
        ((50, 3), 0, torch.int8, STRATEGIES.keys() - {HASHED}),
        ((50, 3), 0, torch.half, FOR_16_BIT_SUMS),
        ((3, 50), 1, torch.float32, STRATEGIES.keys() - {HASHED} - FOR_SHORT_SLICES),
        ((50, 16), 0, torch.float32, STRATEGIES.keys() - {HASHED} - FOR_SHORT_SLICES),
        ((50, 32), 0, torch.half, FOR_16_BIT_SUMS - FOR_SHORT_SLICES),
    ],
)
def test_a_forced_strategy_runs_if_it_can(shape, dim, dtype, able, set_threads):
    x, i = torch.zeros(shape, dtype=dtype), torch.arange(50)
    for strategy, _ in every_way(set_threads):
        ti.inplace_add(x, i, x, dim=dim)
        assert (taken_strategy() == strategy) == (strategy in able), strategy
        ti.alias_inplace_read(x, i, dim=dim)
        assert (taken_strategy() == strategy) == (strategy in (COLUMNS, ELEMENTS)), strategy


# Each turns sorted indices into others. Two threads read them, each taking 1,800.
ORDERS = {
    "sorted": lambda i: i,
    "padding first": lambda i: i.where(i > 300, -1),
    "padding last": lambda i: i.where(i < 2700, -1),
    "padding between": lambda i: i.where((i - 1500).abs() > 9, -1),
    "a descent and padding": lambda i: i.where(i < 2700, -1).index_fill(0, torch.tensor(9), 2600),
    "long runs": lambda i: i // 50,
    "runs that hide another key": lambda i: i // 50 + (torch.arange(len(i)) % 8 == 3),
    "one descent": lambda i: i.index_fill(0, torch.tensor(2001), 5),
    "a descent between threads": lambda i: i.index_fill(0, torch.tensor(1799), 2990),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_ordered_indices(order, width, dtype, set_threads):
    i = ORDERS[order](torch.randint(3000, (3600,)).sort().values)
    x, v = torch.randn(3100, width).to(dtype), torch.randn(len(i), width).to(dtype)
    expected = in_rounds(x, i, v, "add")
    for _ in every_way(set_threads):
        assert_same_bits(ti.alias_inplace_add(x.clone(), i, v, mode="drop"), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.half], ids=str)
def test_counting(dtype, instruction_set, set_threads):
    i = torch.randint(9000, (6000,))
    for _ in every_way(set_threads):
        counts = ti.alias_inplace_add(torch.zeros(9000, dtype=dtype), i, 1)
        assert torch.equal(counts, i.bincount(minlength=9000).to(dtype))


@pytest.mark.parametrize("rows", [512, 1001, 4096])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_transposed_tensor_goes_in_tiles(rows, dtype, instruction_set, set_threads):
    x, i, v = values((75, rows), dtype).T, torch.randint(rows, (600,)), values((600, 75), dtype)
    expected = in_rounds(x, i, v, "add")
    for _ in every_way(set_threads):
        assert_same_bits(ti.alias_inplace_add(x.clone(), i, v), expected)
        assert_same_bits(ti.alias_inplace_read(x, i), x[i])


@pytest.mark.parametrize("shape", [(30, 50), (9, 50, 5), (2, 50, 70)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_along_an_inner_axis(shape, dtype, instruction_set, set_threads):
    i = torch.randint(50, (300,))
    x, v = values(shape, dtype), values((shape[0], len(i), *shape[2:]), dtype)
    expected = reference.write_rows(x, i, v, "add", dim=1)
    for _ in every_way(set_threads):
        assert_same_bits(ti.inplace_add(x, i, v, dim=1), expected)
        assert_same_bits(ti.alias_inplace_read(x, i, dim=1), x[:, i])


@pytest.mark.parametrize("threads", [1, 2])
def test_no_row_is_mixed_from_two_updates(threads, device, set_threads):
    set_threads(threads)
    i = torch.randint(30, (20_000,))
    v = torch.arange(20_000.0)[:, None].expand(-1, 600).contiguous()
    x = ti.alias_inplace_update(torch.zeros(30, 600, device=device), i.to(device), v.to(device))
    assert_same_bits(x, reference.write_rows(torch.zeros(30, 600), i, v, "update"))
    assert (x == x[:, :1]).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reads_gradients_and_late_bad_indices(layout, set_threads):
    rows, width, entries = LAYOUTS[layout]
    x, i = torch.randn(rows, width), torch.randint(rows, (entries,))
    v = torch.ones(entries, width, requires_grad=True)
    last = torch.full((rows,), -1).scatter_reduce(0, i, torch.arange(entries), "amax")
    bad = i.clone()
    bad[-3:] = rows
    for _ in every_way(set_threads):
        assert torch.equal(ti.alias_inplace_read(x, i), x[i])
        (gradient,) = torch.autograd.grad(ti.inplace_update(x, i, v).sum(), v)
        assert torch.equal(gradient[:, -1].bool(), last[i] == torch.arange(entries))
        written = x.clone()
        for call, args in [
            (ti.alias_inplace_add, (written, bad, v.detach())),
            (ti.inplace_add, (x, bad, v.detach())),
            (ti.alias_inplace_read, (x, bad)),
        ]:
            with pytest.raises(IndexError, match=f"at position {entries - 3} "):
                call(*args)
        assert torch.equal(written, x)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_untouched_16_bit_nan_keeps_its_bits(strategy, instruction_set):
    x = torch.tensor([0x7F81, 0], dtype=torch.int16).view(torch.bfloat16)
    with steered(strategy):
        ti.alias_inplace_add(x, torch.ones(300, dtype=torch.int64), 1.0)
    assert x.view(torch.int16)[0] == 0x7F81
    assert x[1] == 300


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.half, torch.float32, torch.complex128], ids=str
)
def test_select_and_copies(dtype, instruction_set, set_threads):
    t, e = values((1001, 403), dtype), values((1001, 403), dtype)
    for cond in [values(shape, torch.bool) for shape in (t.shape, t.shape[:1], ())]:
        for other in (e, e[0, 0]):
            expected = reference.select(cond, t, other)
            for threads in THREADS:
                set_threads(threads)
                assert torch.equal(ti.select(cond, t, other), expected)
    assert torch.equal(ti.concat(ti.split(ti.deep_copy(t), [700, 301])), t)


@pytest.mark.parametrize("width", [2, 3, 8, 15, 16, 1100])
def test_select_by_rows(width, instruction_set, set_threads):
    t, e = torch.randn(2, 80_003 // width, width)
    cond = values(t.shape[:1], torch.bool)
    for threads in (1, 3):
        set_threads(threads)
        for a, b in [(t, e), (t, 2.0), (2.0, e)]:
            assert torch.equal(ti.select(cond, a, b), torch.where(cond[:, None], a, b))
        out = e.clone()
        assert torch.equal(ti.select(cond, t, out, out=out), torch.where(cond[:, None], t, e))


def test_scratch_follows_the_updates_not_the_destination():
    def allocated(rows, dtype, reduction):
        x = torch.empty(rows, 8, dtype=dtype)
        i, v = torch.randint(1000, (5000, 1)) * (rows // 1000), torch.ones(5000, 8, dtype=dtype)
        return allocations(lambda: getattr(ti, f"tensor_scatter_{reduction}_")(x, i, v)).total

    for dtype, reduction in [
        (torch.float32, "update"),
        (torch.float32, "add"),
        (torch.half, "add"),
    ]:
        assert allocated(4_000_000, dtype, reduction) <= 32 * 5000
    assert allocated(4_000_000, torch.half, "add") > 0, "the profiler must see the scratch"


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.complex128], ids=str)
def test_a_select_too_large_for_the_cache(dtype, set_threads, small_caches):
    count = 21_001
    t, e = (torch.randint(200, (count,), dtype=torch.uint8).to(dtype) for _ in range(2))
    cond = torch.randint(2, (count,), dtype=torch.bool)
    for threads, other in [(1, e[0]), (3, e)]:
        set_threads(threads)
        assert torch.equal(ti.select(cond, t, other), torch.where(cond, t, other))


@pytest.mark.parametrize("width", [3, 16, 40, 1024, 5001])
def test_rows_too_many_for_the_cache(width, instruction_set, set_threads, small_caches):
    rows = 20_000 // width + 7
    t, e = torch.randn(2, rows, width)
    cond, i = torch.randint(2, (rows,), dtype=torch.bool), torch.randint(-1, rows, (rows,))
    for threads, other in [(1, e[0, 0]), (3, e)]:
        set_threads(threads)
        assert torch.equal(ti.select(cond, t, other), torch.where(cond[:, None], t, other))
        assert torch.equal(ti.alias_inplace_read(t, i, mode="drop"), t[i].where(i[:, None] >= 0, 0))


@pytest.mark.parametrize("offset", [0, 1, 63])
def test_a_copy_too_large_for_the_cache(offset, instruction_set, set_threads, small_caches):
    x = torch.randint(256, (51_001,), dtype=torch.uint8)
    for threads in (1, 3):
        set_threads(threads)
        parts = [x[:offset], x[threads:], x[:9]]
        assert torch.equal(ti.concat(parts), torch.cat(parts))


def test_threads_share_the_parts_of_a_concat(set_threads):
    parts = [torch.randn(rows, 33) for rows in torch.randint(200, (90,)).tolist()]
    parts[::7] = [torch.randn(33, rows).T for rows in range(0, 1300, 100)]
    for threads in THREADS:
        set_threads(threads)
        assert torch.equal(ti.concat(parts), torch.cat(parts))


@pytest.mark.parametrize("entries", [300, 5000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.half, torch.int16], ids=str)
@pytest.mark.parametrize(("mode", "reach"), [("raise", 1), ("drop", 3), ("wrap", 3)])
@pytest.mark.parametrize("stride", [1, 2])
def test_elements_in_every_mode(entries, dtype, mode, reach, stride, instruction_set):
    x, v = values((200, stride), dtype)[:, -1], values((entries,), dtype)
    i = torch.randint(-200 * reach, 200 * reach, (entries,))
    i[8:24] = -1
    expected = reference.write_rows(x, i, v, "add", mode=mode)
    assert_same_bits(ti.inplace_add(x, i, v, mode=mode), expected)
    assert_same_bits(ti.alias_inplace_add(x, i, v, mode=mode), expected)
    i %= 200
    i[-1] = 200
    with pytest.raises(IndexError, match=f"at position {entries - 1} "):
        ti.alias_inplace_add(x, i, v)
    assert_same_bits(x, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_many_coordinates(dtype, instruction_set, set_threads):
    x, v = values((40, 50, 3), dtype), values((5000, 3), dtype)
    indices = torch.randint(40, (5000, 2))
    expected = in_rounds(x.view(-1, 3), indices[:, 0] * 50 + indices[:, 1], v, "add").view_as(x)
    for _ in every_way(set_threads):
        assert_same_bits(ti.tensor_scatter_add_(x.clone(), indices, v), expected)


def test_every_thread_treats_denormals_as_the_caller_does(set_threads):
    set_threads(2)
    x, i, v = torch.zeros(4000, 64), torch.arange(4000), torch.full((4000, 64), 1e-40)
    assert ti.inplace_add(x, i, v).view(torch.int32).all()
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush denormals")
    try:
        assert not ti.inplace_add(x, i, v).view(torch.int32).any()
    finally:
        torch.set_flush_denormal(False)
    assert ti.inplace_add(x, i, v).view(torch.int32).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("reduction", ["update", "add", "max"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["rows", "columns"])
def test_a_crowded_destination_is_written_whole_or_not_at_all(order, reduction, dtype, set_threads):
    i, v = torch.randint(6, (400, 1)), torch.randn(5, 400).to(dtype).T
    scatter = getattr(ti, f"tensor_scatter_{reduction}_")
    for _ in every_way(set_threads, [STAGED]):
        whole = torch.randn(14, 14).to(dtype).permute(order)
        x, expected = whole[:7, :5], whole.clone()
        with pytest.raises(IndexError, match=r"position \[399, 0\]"):
            scatter(x, torch.cat([i[1:], torch.tensor([[7]])]), v)
        assert_same_bits(whole, expected)
        expected[:7, :5] = in_rounds(x, i[:, 0], v, reduction)
        scatter(x, i, v)
        assert taken_strategy() == STAGED
        assert_same_bits(whole, expected)


def test_one_value_for_many_short_rows_takes_no_scratch():
    x, i = torch.ones(20_000, 2, dtype=torch.uint8), torch.zeros(128, dtype=torch.long)
    assert allocations(lambda: ti.alias_inplace_add(x, i, 1, dim=1)).peak < x.nbytes
    assert x[:, 1].eq(1).all() and x[:, 0].gt(1).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
@pytest.mark.parametrize("bad", [50, -51])
def test_a_long_list_with_a_bad_index_writes_nothing(bad, dtype, set_threads):
    i, v = torch.randint(-50, 50, (5000,)), torch.ones(5000, dtype=dtype)
    i[4000] = bad
    for _ in every_way(set_threads):
        whole = (10 * torch.randn(100)).to(dtype)
        before = whole.clone()
        for x in (whole[:50], whole[::2]):
            with pytest.raises(IndexError, match="position 4000"):
                ti.alias_inplace_add(x, i, v)
            with pytest.raises(IndexError):
                ti.tensor_scatter_update_(x, i[:, None].abs(), v)
        assert_same_bits(whole, before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_write_to_a_row_that_no_index_names_is_never_lost(dtype, set_threads):
    set_threads(2)
    x, v = torch.zeros(8, 24, dtype=dtype), torch.ones(20_000, 24, dtype=dtype)
    index, row = torch.randint(7, v.shape), x.view(torch.uint8).numpy()[7]
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(lambda: [functional.scatter_add_(x, 0, index, v) for _ in range(30)])
        for mark in itertools.cycle(range(1, 60)):
            row[:] = mark
            time.sleep(1e-4)
            assert (row == mark).all()
            if calls.done():
                break
        calls.result()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("entries", [700, 14_000, 40_000])
@pytest.mark.parametrize("step", [1, 4096, -1])
def test_sparse_16_bit_sums_round_once(step, entries, dtype, set_threads):
    x, v = values((200_000,), dtype), values((entries,), dtype)
    i = (torch.rand(entries) ** 3 * (len(x) // abs(step))).long() * step
    expected = torch.tensor(x.float().numpy())
    for at, update in zip(i.tolist(), v.float().numpy(), strict=True):
        expected.numpy()[at] += update
    for _ in every_way(set_threads, [None, *STRATEGIES]):
        assert_same_bits(ti.alias_inplace_add(x.clone(), i, v), expected.to(dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("reduction", ["sum", "prod", "amax"])
@pytest.mark.parametrize(("size", "chosen"), [(8, 2), (8, 4), (3, 31), (3, 32), (40_000, 5)])
def test_short_batches_of_16_bits_round_once(size, chosen, reduction, dtype, set_threads):
    x, v = values((40, size), dtype), values((40, chosen), dtype)
    i = torch.randint(min(size, 8), v.shape)
    expected = x.float().scatter_reduce(1, i, v.float(), reduction).to(dtype)
    for _ in every_way(set_threads):
        assert_same_bits(functional.scatter_reduce_(x.clone(), 1, i, v, reduction), expected)
