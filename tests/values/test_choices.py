"""Which strategy each kind of call gets, well clear of the thresholds of csrc/cpu/tuning.h."""

import pytest
import torch
from strategies import (
    BUCKETS_OF_ELEMENTS,
    BUCKETS_OF_ROWS,
    COLUMNS,
    ELEMENTS,
    FILTERED,
    GROUPED,
    HASHED,
    STAGED,
    STAGED_BUCKETS,
    steered,
    taken_strategy,
)

import torch_inplace as ti
from torch_inplace import functional

USUAL = {"threads": 2, "rows": 1000, "entries": 1000, "width": 1, "dtype": torch.float32}
MILLIONS = 4_000_000


def add(x, index, v):
    ti.alias_inplace_add(x, index, v)


def add_sorted(x, index, v):
    ti.alias_inplace_add(x, index.sort().values, v)


def add_kept(x, index, v):
    ti.alias_inplace_add(x, ti.Groups(index, len(x)), v)


def add_to_two_rows(x, index, v):
    ti.alias_inplace_add(x, index % 2, v)


def add_to_columns(x, index, v):
    ti.alias_inplace_add(x.T.contiguous(), index, v.T.contiguous(), dim=1)


def add_each_element(x, index, v):
    functional.scatter_add_(x, 0, index[:, None].repeat(1, x.shape[1]), v)


def read(x, index, v):
    ti.alias_inplace_read(x, index)


def segments(x, index, v):
    ti.segment_reduce(v, index, len(x))


def segments_sorted(x, index, v):
    ti.segment_reduce(v, index.sort().values, len(x))


def segments_kept(x, index, v):
    ti.segment_reduce(v, ti.Groups(index, len(x)))


def weights_gradient(x, index, v):
    weights = torch.ones(len(v), requires_grad=True)
    ti.segment_reduce(v, ti.Groups(index, len(x)), weights=weights).sum().backward()


# A call, what differs from the usual, and its strategy.
CHOICES = {
    "a few wide rows": (add, {"width": 4096, "entries": 8}, COLUMNS),
    "rows of a table": (add, {"width": 64}, FILTERED),
    "rows on many threads": (
        add,
        {"width": 64, "rows": 20_000, "entries": 9000, "threads": 16},
        BUCKETS_OF_ROWS,
    ),
    "two hot rows on many threads": (add_to_two_rows, {"width": 64, "threads": 16}, GROUPED),
    "a large graph": (add, {"width": 64, "rows": 50_000, "entries": 150_000}, GROUPED),
    "a kept grouping": (add_kept, {"width": 64, "entries": 5000}, GROUPED),
    "16-bit rows": (add, {"width": 64, "dtype": torch.bfloat16}, GROUPED),
    "one 16-bit row": (add, {"width": 64, "entries": 1, "dtype": torch.half}, FILTERED),
    "voxels": (add, {"width": 4, "rows": 500_000, "entries": 500_000}, BUCKETS_OF_ROWS),
    "a small histogram": (add, {}, ELEMENTS),
    "a crowded histogram": (add, {"entries": 50_000}, STAGED),
    "a large histogram": (add, {"rows": MILLIONS, "entries": MILLIONS}, BUCKETS_OF_ELEMENTS),
    "a sorted one": (add_sorted, {"rows": MILLIONS, "entries": 600_000}, ELEMENTS),
    "a sparse one": (add, {"rows": MILLIONS, "entries": 50_000}, FILTERED),
    "a small 16-bit one": (add, {"dtype": torch.half}, STAGED),
    "a large 16-bit one": (
        add,
        {"rows": MILLIONS, "entries": MILLIONS, "dtype": torch.half},
        STAGED_BUCKETS,
    ),
    "a sparse 16-bit one": (add, {"rows": MILLIONS, "dtype": torch.half}, HASHED),
    "one too long for a table": (
        add,
        {"rows": MILLIONS, "entries": 400_000, "dtype": torch.half},
        STAGED_BUCKETS,
    ),
    "and too sparse for a stage": (
        add,
        {"rows": 2 * MILLIONS, "entries": 400_000, "dtype": torch.half},
        GROUPED,
    ),
    "the last axis": (add_to_columns, {"width": 64}, ELEMENTS),
    "an index for each element": (add_each_element, {"width": 64}, ELEMENTS),
    "the same into a few rows": (add_each_element, {"width": 24, "rows": 7}, STAGED),
    "a read of rows": (read, {"width": 16}, COLUMNS),
    "a read of near elements": (read, {}, ELEMENTS),
    "a read of far elements": (read, {"rows": MILLIONS}, COLUMNS),
    "narrow segments": (segments, {}, FILTERED),
    "narrow segments on one thread": (segments, {"threads": 1}, COLUMNS),
    "wide segments": (segments, {"width": 128}, GROUPED),
    "sorted segments": (segments_sorted, {}, GROUPED),
    "kept 16-bit segments": (segments_kept, {"dtype": torch.half}, GROUPED),
    "the weights of narrow rows": (weights_gradient, {"width": 8}, COLUMNS),
    "the weights of wide rows": (weights_gradient, {"width": 256}, GROUPED),
}


@pytest.mark.parametrize("name", CHOICES)
def test_the_strategy_of(name, set_threads):
    call, unusual, expected = CHOICES[name]
    threads, rows, entries, width, dtype = (USUAL | unusual).values()
    set_threads(threads)
    x, v = (torch.zeros(length, width, dtype=dtype) for length in (rows, entries))
    with steered():
        call(x, torch.randint(rows, (entries,)), v)
    assert taken_strategy() == expected


def test_a_second_thread_waits_until_it_pays(set_threads):
    set_threads(2)
    for entries, expected in [(100, COLUMNS), (100_000, FILTERED)]:
        ti.segment_reduce(torch.ones(entries), torch.randint(90, (entries,)), 90)
        assert taken_strategy() == expected
