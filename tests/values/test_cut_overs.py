"""Which schedule a call takes, on each side of every cut-over in csrc/cpu/schedule.cpp."""

import pytest
import torch
from schedules import steered, taken_schedule

import torch_inplace as ti
from torch_inplace import functional

USUAL = {"threads": 2, "rows": 1000, "entries": 1000, "width": 1, "dtype": torch.float32}
HALVES = {"dtype": torch.half, "rows": 100, "width": 4}
SPARSE_HALVES = {"dtype": torch.half, "entries": 10_000}


def add(x, index, v):
    ti.alias_inplace_add(x, index, v)


def update(x, index, v):
    ti.alias_inplace_update(x, index, v)


def add_sorted(x, index, v):
    ti.alias_inplace_add(x, index.sort().values, v)


def add_kept(x, index, v):
    ti.alias_inplace_add(x, ti.Groups(index, len(x)), v)


def add_to_two_rows(x, index, v):
    ti.alias_inplace_add(x, index % 2, v)


def add_on_the_last_axis(x, index, v):
    ti.alias_inplace_add(x.T.contiguous(), index.int(), v.T.contiguous(), dim=1)


def add_to_columns(x, index, v):
    ti.alias_inplace_add(x.T.contiguous(), index, v.T.contiguous(), dim=1)


def add_sorted_to_columns(x, index, v):
    add_to_columns(x, index.sort().values, v)


def add_to_a_transposed_tensor(x, index, v):
    ti.alias_inplace_add(x.T.contiguous().T, index, v)


def add_transposed_updates(x, index, v):
    ti.alias_inplace_add(x, index, v.T.contiguous().T)


def add_in_batches(x, index, v):
    functional.scatter_add_(x.T.contiguous(), 1, index.repeat(x.shape[1], 1), v.T.contiguous())


def add_in_transposed_batches(x, index, v):
    functional.scatter_add_(x.T, 1, index.repeat(x.shape[1], 1), v.T.contiguous())


def add_in_lanes(x, index, v):
    functional.scatter_add_(x, 0, index[:, None].repeat(1, x.shape[1]), v)


def read(x, index, v):
    ti.alias_inplace_read(x, index)


def read_on_the_last_axis(x, index, v):
    ti.alias_inplace_read(x.T.contiguous(), index.int(), dim=1)


def segments(x, index, v):
    ti.segment_reduce(v, index, len(x))


def segments_sorted(x, index, v):
    ti.segment_reduce(v, index.sort().values, len(x))


def segments_kept(x, index, v):
    ti.segment_reduce(v, ti.Groups(index, len(x)))


def weights_gradient(x, index, v):
    weights = torch.ones(len(v), requires_grad=True)
    ti.segment_reduce(v, ti.Groups(index, len(x)), weights=weights).sum().backward()


# A call, what differs from the usual, what is varied, and the schedule for each of its values.
CUT_OVERS = [
    (add, {"threads": 1, "width": 3}, "entries", {256: "columns", 257: "parts"}),
    (add, {"threads": 1}, "entries", {256: "lanes", 257: "parts"}),
    (add, {"dtype": torch.int8}, "rows", {3 << 20: "lanes", (3 << 20) + 1: "scanning"}),
    (add, {"dtype": torch.int8, "rows": 100_000}, "threads", {15: "lanes", 16: "groups"}),
    (add, {"dtype": torch.half, "rows": 2_000_000}, "threads", {3: "lanes", 4: "groups"}),
    (add_sorted_to_columns, {"width": 4}, "rows", {31: "parts", 32: "lanes"}),
    (add_sorted, {"width": 3}, "rows", {21: "parts", 22: "sorted_keys"}),
    (add_sorted, {"threads": 1}, "rows", {1 << 18: "parts", (1 << 18) + 1: "sorted_keys"}),
    (add_sorted, {"width": 3}, "threads", {1: "parts", 2: "sorted_keys"}),
    (add_sorted, {}, "threads", {3: "parts", 4: "sorted_keys"}),
    (add_sorted, {}, "width", {2: "parts", 3: "sorted_keys"}),
    (add_sorted, {}, "entries", {65_535: "parts", 65_536: "sorted_keys"}),
    (add_to_columns, HALVES, "entries", {7: "groups", 8: "lanes", 256: "lanes", 257: "parts"}),
    (add_in_batches, HALVES, "threads", {1: "parts", 2: "lanes"}),
    (
        add,
        SPARSE_HALVES,
        "rows",
        {131_072: "lanes", 131_073: "buckets", 160_015: "buckets", 160_016: "lanes"},
    ),
    (
        add,
        SPARSE_HALVES | {"rows": 20_000, "width": 2},
        "entries",
        {8191: "groups", 8192: "buckets"},
    ),
    (add_in_transposed_batches, HALVES | {"entries": 2000}, "rows", {500: "lanes", 501: "parts"}),
    (add, {"entries": 120_000}, "rows", {780_000: "parts", 900_000: "buckets"}),
    (add, {"threads": 1, "entries": 300_000}, "rows", {2_000_000: "parts", 2_300_000: "buckets"}),
    (add, {"rows": 900_000}, "entries", {112_499: "scanning", 112_500: "buckets"}),
    (add, {"rows": 100_000, "entries": 20_000}, "threads", {3: "parts", 4: "buckets"}),
    (add, {"rows": 500_000}, "threads", {15: "parts", 16: "buckets"}),
    (add, {}, "width", {4: "parts", 5: "scanning"}),
    (add, {"threads": 1}, "width", {15: "parts", 16: "scanning"}),
    (add, {"width": 16}, "threads", {4: "scanning", 5: "buckets"}),
    (add, {"width": 16}, "entries", {7: "columns", 8: "scanning"}),
    (add, {"entries": 100}, "width", {1023: "scanning", 1024: "columns"}),
    (add, {"width": 1024}, "entries", {256: "columns", 257: "scanning"}),
    (add_to_two_rows, {"width": 1536}, "threads", {2: "scanning", 3: "columns"}),
    (add_to_two_rows, {"width": 16}, "threads", {4: "scanning", 5: "groups"}),
    (add, {"width": 64, "entries": 70_000}, "rows", {32_768: "scanning", 32_769: "groups"}),
    (add, {"width": 64, "rows": 33_000}, "entries", {65_999: "scanning", 66_000: "groups"}),
    (add, {"rows": 4200, "entries": 8400}, "width", {511: "groups", 512: "buckets"}),
    (add, {"width": 64}, "dtype", {torch.float32: "scanning", torch.bfloat16: "groups"}),
    (add_to_a_transposed_tensor, {"width": 64}, "rows", {32_768: "scanning", 32_769: "buckets"}),
    (add_transposed_updates, {"width": 16}, "rows", {250: "lanes", 251: "scanning"}),
    (add_transposed_updates, {}, "width", {4: "lanes", 5: "scanning"}),
    (add_to_a_transposed_tensor, {}, "width", {4: "parts", 5: "scanning"}),
    (update, {}, "entries", {65_536: "lanes", 65_537: "parts"}),
    (add_on_the_last_axis, {"width": 2}, "threads", {8: "parts", 9: "scanning"}),
    (add_in_batches, {"width": 2}, "threads", {8: "lanes", 9: "buckets"}),
    (
        add_in_lanes,
        {"width": 2, "dtype": torch.half},
        "rows",
        {139_075: "lanes", 139_076: "groups"},
    ),
    (add_kept, {"width": 64}, "entries", {1999: "scanning", 2000: "groups"}),
    (add_kept, {}, "threads", {3: "parts", 4: "groups"}),
    (add_kept, {}, "width", {7: "parts", 8: "groups"}),
    (read, {"width": 16}, "entries", {7: "columns", 8: "entries"}),
    (read, {}, "rows", {2 << 20: "lanes", (2 << 20) + 1: "entries"}),
    (read_on_the_last_axis, {"width": 3}, "threads", {3: "columns", 4: "entries"}),
    (segments, {"threads": 1}, "width", {63: "entries", 64: "groups"}),
    (segments, {}, "width", {31: "scanning", 32: "groups"}),
    (segments_sorted, {}, "threads", {1: "entries", 2: "groups"}),
    (segments_kept, {}, "width", {15: "scanning", 16: "groups"}),
    (segments_kept, {}, "dtype", {torch.float32: "scanning", torch.half: "groups"}),
    (weights_gradient, {}, "width", {127: "entries", 128: "groups"}),
    (weights_gradient, {"width": 32}, "rows", {8192: "entries", 8193: "groups"}),
    (weights_gradient, {"rows": 9000}, "width", {31: "entries", 32: "groups"}),
]


@pytest.mark.parametrize(("call", "fixed", "varied", "expected"), CUT_OVERS)
def test_each_side(call, fixed, varied, expected, set_threads):
    def taken(threads, rows, entries, width, dtype):
        set_threads(threads)
        x, v = (torch.zeros(length, width, dtype=dtype) for length in (rows, entries))
        with steered():
            call(x, torch.randint(rows, (entries,)), v)
        return taken_schedule()

    assert {each: taken(**USUAL | fixed | {varied: each}) for each in expected} == expected


def test_a_second_thread_waits_until_it_pays(set_threads):
    set_threads(2)
    for entries, expected in [(6143, "parts"), (6144, "sorted_keys")]:
        ti.alias_inplace_add(torch.zeros(9000, 3), torch.arange(entries), torch.ones(entries, 3))
        assert taken_schedule() == expected
