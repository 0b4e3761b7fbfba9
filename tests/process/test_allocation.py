"""Large CPU results live in recycled blocks, and must behave as any other tensor does."""

import ctypes
import io
import mmap
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from isolation import isolated, mapped_bytes, memory_cap

import torch_inplace as ti
from benchmarks.allocations import allocations
from torch_inplace._extension import C

LARGE = (1100, 1000)
MIB = 1 << 20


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


def gets_huge_pages():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return setting.exists() and "[never]" not in setting.read_text()


@pytest.mark.skipif(not gets_huge_pages(), reason="this system has no huge pages")
@isolated
def test_a_block_that_lost_pages_is_not_reused():
    x = torch.ones(33 << 20)
    address = ti.deep_copy(x).data_ptr()
    before = kilobytes("AnonHugePages")
    assert before >= x.nbytes >> 11, "the result is not made of huge pages"
    # Takes a page of each huge one, as the system does when it runs short.
    for offset in range(0, x.nbytes, 2 << 20):
        page = ctypes.c_void_p(address + offset)
        assert ctypes.CDLL(None).madvise(page, mmap.PAGESIZE, mmap.MADV_DONTNEED) == 0
    result = ti.deep_copy(x)
    assert torch.equal(result, x)
    assert kilobytes("AnonHugePages") >= before // 2


def footprint():
    return torch.tensor([mapped_bytes(), kilobytes("Rss") << 10])


@isolated
def test_a_live_result_takes_at_most_a_tenth_more_than_its_size():
    torch.set_num_threads(1)
    source = torch.ones(24 * MIB, dtype=torch.uint8)
    footprint()
    for size in (4 * MIB, 4 * MIB + 1, 4_300_000, 6 * MIB + 1, 10 * MIB + 1, 20 * MIB + 1):
        # Freed blocks that are a little too large must not be used either.
        larger = [ti.deep_copy(source[: size + size // 8]) for _ in range(4)]
        del larger
        results = [ti.deep_copy(source[:size]) for _ in range(4)]
        C.empty_cache()
        live = footprint()
        del results
        C.empty_cache()
        for taken in live - footprint():
            assert 0.95 * 4 * size <= taken <= 1.1 * 4 * size


def kept_megabytes():
    """What the process keeps of eight freed results of 60 MB, and then after `empty_cache`."""
    torch.set_num_threads(1)
    x = torch.ones(60 * MIB, dtype=torch.uint8)
    before = footprint()
    results = [ti.deep_copy(x) for _ in range(8)]
    del results
    kept = footprint() - before
    C.empty_cache()
    return [round(int(each.max()) / (60 * MIB)) * 60 for each in (kept, footprint() - before)]


def with_limit(setting, code):
    return subprocess.run(
        [sys.executable, "-c", f"from {__name__} import *; {code}"],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(sys.path), "TORCH_INPLACE_CACHE_MB": setting},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(("setting", "kept"), [("", 300), ("130", 120)])
def test_what_is_kept_is_bounded_and_can_be_given_back(setting, kept):
    process = with_limit(setting, "print(kept_megabytes())")
    assert process.stdout.strip() == str([kept, 0]), process.stderr


def test_a_limit_of_zero_leaves_allocation_to_pytorch():
    # Our blocks start on a huge page, and malloc's just after a header.
    on_a_huge_page = "ti.deep_copy(torch.ones(10 * MIB)).data_ptr() % (2 * MIB) == 0"
    process = with_limit("0", f"print(kept_megabytes(), {on_a_huge_page})")
    assert process.stdout.strip() == "[0, 0] False", process.stderr
    assert ti.deep_copy(torch.ones(10 * MIB)).data_ptr() % (2 * MIB) == 0


@pytest.mark.parametrize("setting", ["1GB", pytest.param("-1", marks=pytest.mark.long)])
def test_a_bad_limit_is_named(setting):
    error = with_limit(setting, "ti.deep_copy(torch.ones(LARGE))").stderr
    assert "ValueError: TORCH_INPLACE_CACHE_MB must be a whole number of megabytes" in error
    assert f'not "{setting}"' in error


@isolated
def test_the_cache_may_be_emptied_and_the_process_forked_while_threads_use_it():
    torch.set_num_threads(1)
    x, stop, wrong = torch.randn(LARGE), threading.Event(), []

    def copy():
        while not stop.is_set():
            wrong.append(not torch.equal(ti.deep_copy(x), x))
            C.empty_cache()

    threads = [threading.Thread(target=copy) for _ in range(2)]
    for thread in threads:
        thread.start()
    for _ in range(10):
        if (child := os.fork()) == 0:
            C.empty_cache()
            os._exit(not torch.equal(ti.deep_copy(x), x))
        wrong.append(os.waitpid(child, 0)[1])
    stop.set()
    for thread in threads:
        thread.join()
    assert not any(wrong)


@isolated
def test_running_out_of_memory_raises_pytorchs_own_error():
    torch.set_num_threads(1)
    x, rows = torch.ones(1).expand(1 << 28), torch.zeros(1, dtype=torch.int64).expand(1 << 28)
    small = torch.ones(8 * MIB)
    for call in [
        lambda: ti.deep_copy(x),
        lambda: ti.concat([x]),
        lambda: ti.split(x, [len(x)]),
        lambda: ti.select(True, x, x),
        lambda: ti.inplace_add(x, 0, 1),
        lambda: ti.alias_inplace_read(small, rows),
        lambda: ti.scatter_nd([[0]], [1.0], x.shape),
        lambda: ti.empty_like(x),
    ]:
        with memory_cap(64 * MIB):
            with pytest.raises(RuntimeError) as stock:
                x.clone()
            with pytest.raises(stock.type, match="DefaultCPUAllocator: can't allocate memory"):
                call()
    # Kept blocks make way first.
    ti.deep_copy(small)
    with memory_cap(16 * MIB):
        assert ti.deep_copy(x[: 10 * MIB])[-1] == 1
