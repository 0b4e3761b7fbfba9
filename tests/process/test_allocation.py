"""Large CPU results live in recycled blocks, and must behave as any other tensor does."""

import ctypes
import io
import mmap
import re
from pathlib import Path

import pytest
import torch
from isolation import isolated

import torch_inplace as ti
from benchmarks.allocations import allocations

LARGE = (1100, 1000)


def test_a_freed_result_is_reused_and_a_live_one_is_not():
    x = torch.randn(LARGE)
    first, second = ti.deep_copy(x), ti.deep_copy(-x)
    address = first.data_ptr()
    del first
    unrelated = torch.zeros(LARGE)
    third = ti.deep_copy(2 * x)
    assert third.data_ptr() == address
    assert torch.equal(second, -x) and torch.equal(third, 2 * x) and not unrelated.any()


def test_more_results_than_are_kept_stay_intact():
    for _ in range(2):
        results = [ti.deep_copy(torch.full((1100 + 300 * n, 1000), float(n))) for n in range(12)]
        assert all((result == n).all() for n, result in enumerate(results))
        del results


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.permute(2, 0, 1),
        lambda x: x.permute(2, 0, 1)[::2],
        lambda x: x[:, :1].expand(x.shape),
    ],
)
def test_strides_are_those_of_the_fake_kernels(view):
    x = view(torch.randn(30, 300, 300))
    copy = ti.deep_copy(x)
    assert copy.stride() == ti.deep_copy(view(torch.empty(30, 300, 300, device="meta"))).stride()
    assert torch.equal(copy, x)


def test_the_storage_is_ordinary():
    x = torch.randn(LARGE)
    assert ti.deep_copy(x).untyped_storage().nbytes() == x.nbytes
    assert torch.equal(ti.deep_copy(x).resize_(3000, 1000)[: len(x)], x)
    assert torch.equal(ti.deep_copy(x).share_memory_(), x)
    file = io.BytesIO()
    torch.save(ti.deep_copy(x), file)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), x)
    assert allocations(lambda: [ti.deep_copy(x).dim() for _ in range(2)]).peak == x.nbytes


def kilobytes(kind):
    totals = Path("/proc/self/smaps_rollup").read_text()
    return int(re.search(rf"{kind}: *(\d+)", totals)[1])


@isolated
def test_the_system_may_take_back_all_but_the_latest_blocks():
    x = torch.ones(50 << 20, dtype=torch.uint8)
    for _ in range(2):
        results = [ti.deep_copy(x) for _ in range(3)]
        assert kilobytes("LazyFree") == 0
        del results[1:]
        assert kilobytes("LazyFree") == 0
        del results
        assert 40 << 10 < kilobytes("LazyFree") <= 50 << 10


@isolated
def test_a_block_that_lost_pages_is_not_reused():
    x = torch.ones(33 << 20)
    address = ti.deep_copy(x).data_ptr()
    before = kilobytes("AnonHugePages")
    # Takes a page of each huge one, as the system does when it runs short.
    for offset in range(0, x.nbytes, 2 << 20):
        page = ctypes.c_void_p(address + offset)
        assert ctypes.CDLL(None).madvise(page, mmap.PAGESIZE, mmap.MADV_DONTNEED) == 0
    result = ti.deep_copy(x)
    assert torch.equal(result, x)
    assert kilobytes("AnonHugePages") >= before // 2
