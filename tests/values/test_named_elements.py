"""An in-place call stores only to the elements that its index names, at a cost that follows it."""

import contextlib
import ctypes
import mmap
import sys
import threading

import pytest
import torch
from isolation import isolated, memory_cap
from reference import assert_same_bits
from table import IN_PLACE_OPS, values

import torch_inplace as ti
from benchmarks.allocations import allocations
from torch_inplace import functional

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


def named_elements(x, expected_of):
    """Those that the reference changes, from a low, a high or a middling value."""
    named = torch.zeros(x.shape, dtype=torch.bool)
    for start in (-(2.0**40), 2.0**40, 2.0**-10, 3):
        before = torch.full_like(x, start, dtype=torch.float64)
        named |= expected_of(before) != before
    return named


def on_pages_of_their_own(x, writable):
    """A copy in which a store to any other element is a segmentation fault."""
    step = mmap.PAGESIZE // x.element_size()
    pages = torch.frombuffer(mmap.mmap(-1, mmap.PAGESIZE * (x.numel() + 1)), dtype=x.dtype)
    copy = pages[: step * x.numel() : step].view(x.shape).copy_(x)
    for at in (~writable).flatten().nonzero().flatten().tolist():
        page = ctypes.c_void_p(pages.data_ptr() + at * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, mmap.PROT_READ) == 0
    return copy


@isolated
def test_each_in_place_function_leaves_the_other_elements_unwritten():
    protected = 0
    for op in IN_PLACE_OPS:
        for dtype in (torch.float32, torch.bfloat16):
            for sample in op.samples(dtype):
                at, args = op.destination, list(sample.args)

                def expected_of(x, op=op, at=at, sample=sample):
                    wide = sample.map(lambda t: t.double() if t.is_floating_point() else t).args
                    return op.reference(*wide[:at], x, *wide[at + 1 :], **sample.kwargs)

                named, expected = named_elements(args[at], expected_of), op.expected(sample)
                args[at] = on_pages_of_their_own(args[at], named)
                print(op.name, dtype, sample.label, flush=True)
                op.assert_matches(op.function(*args, **sample.kwargs), expected)
                protected += int((~named).sum())
    assert protected > 500


def each_element(rows, v):
    return rows[:, None].repeat(1, v.shape[1])


def mask_of(x, rows):
    return torch.zeros(len(x), dtype=torch.bool).index_fill_(0, rows, True)


def places(rows, v):
    return rows[:, None] * v.shape[1] + torch.arange(v.shape[1])


# Each writes only `rows`. ATen's are called under `enable`.
WRITES = {
    "add": lambda x, rows, v: x.index_add_(0, rows, v),
    "alpha": lambda x, rows, v: x.index_add_(0, rows, v, alpha=-2),
    "copy": lambda x, rows, v: x.index_copy_(0, rows, v),
    "mean": lambda x, rows, v: x.index_reduce_(0, rows, v, "mean"),
    "mean of columns": lambda x, rows, v: x.T.index_reduce_(1, rows, v.T, "mean"),
    "fresh max": lambda x, rows, v: x.index_reduce_(0, rows, v, "amax", include_self=False),
    "element sum": lambda x, rows, v: x.scatter_add_(0, each_element(rows, v), v),
    "element min": lambda x, rows, v: x.scatter_reduce_(0, each_element(rows, v), v, "amin"),
    "fresh element mean": lambda x, rows, v: x.scatter_reduce_(
        0, each_element(rows, v), v, "mean", include_self=False
    ),
    "put": lambda x, rows, v: x.put_(places(rows, v), v, accumulate=True),
    "grid": lambda x, rows, v: x.index_put_((rows[:, None], torch.arange(v.shape[1])), v, True),
}
MASKED_WRITES = {
    "rows of a mask": lambda x, rows, v: functional.index_put_(x, (mask_of(x, rows),), v[0, 0]),
    "a mask": lambda x, rows, v: functional.index_put_(
        x, (mask_of(x, rows)[:, None].expand_as(x),), v[0, 0]
    ),
}
LAYOUTS = {
    "contiguous": torch.clone,
    "transposed": lambda x: x.T.contiguous().T,
    "gaps": lambda x: x.repeat(1, 2)[:, : x.shape[1]],
}
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@isolated
def test_writes_of_several_steps_leave_the_other_elements_unwritten():
    for name, write in (WRITES | MASKED_WRITES).items():
        for dtype in (torch.float32, torch.bfloat16):
            for count in (3, 40):  # worked out on the updates, and on the whole tensor
                x, rows = values((30, 2), dtype), torch.randint(6, (count,)) * 5
                v = values((count, 2), dtype)
                guarded = on_pages_of_their_own(x, mask_of(x, rows)[:, None].expand_as(x))
                print(name, dtype, count, flush=True)
                with ti.enable(strict=True):
                    write(guarded, rows, v), write(x, rows, v)
                assert_same_bits(guarded, x)


@isolated
def test_writes_to_a_lazy_conjugate_leave_the_other_elements_unwritten():
    rows, v = torch.tensor([2, 0, 2]), values((3, 2), torch.complex64)
    for name in ("add", "copy", "element sum", "put", "grid"):
        x = values((4, 2), torch.complex64)
        expected = WRITES[name](x.conj().clone(), rows, v)
        guarded = on_pages_of_their_own(x, mask_of(x, rows)[:, None].expand_as(x))
        with ti.enable(strict=True):
            assert_same_bits(WRITES[name](guarded.conj(), rows, v).clone(), expected)


@each_dtype
@pytest.mark.parametrize("layout", LAYOUTS)
def test_another_thread_may_write_the_neighbouring_rows(layout, dtype):
    """Vectors and staged copies would span both threads' rows."""
    x = LAYOUTS[layout](torch.zeros(6000, 3, dtype=dtype))
    others = x.view(torch.int16 if dtype == torch.bfloat16 else torch.int32).numpy()[1::2]
    stop, lost = threading.Event(), []

    def count_up():
        count = 0
        while not stop.is_set():
            lost.extend([name] * bool((others != count).any()))
            others[...] = count = (count + 1) % 1000

    name, thread = None, threading.Thread(target=count_up)
    thread.start()
    with contextlib.ExitStack() as stack, ti.enable(strict=True):
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)
        stack.callback(thread.join), stack.callback(stop.set)
        for name, write in (WRITES | MASKED_WRITES).items():  # noqa: B007
            for count in (200, 9000):
                rows, v = torch.randint(3000, (count,)) * 2, values((count, 3), dtype)
                for _ in range(5):
                    write(x, rows, v)
    assert lost == []


@each_dtype
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", WRITES)
def test_a_few_rows_of_many_take_little_scratch(name, layout, dtype):
    rows, v = torch.randint(20, (32,)) * 997, torch.randint(1, 9, (32, 4)).to(dtype)
    x = LAYOUTS[layout](torch.randint(9, (200_000, 4)).to(dtype))
    expected = x.double()
    WRITES[name](expected, rows, v.double())
    with ti.enable(strict=True):
        assert allocations(lambda: WRITES[name](x, rows, v)).total < 16_000
    assert_same_bits(x.contiguous(), expected.to(dtype).contiguous())


@isolated
def test_a_write_that_runs_out_of_memory_is_whole_or_absent():
    torch.set_num_threads(1)
    rows, v = torch.randint(50_000, (600_000,)), values((600_000, 2), torch.bfloat16)
    fresh_sum = {
        "fresh sum": lambda x, rows, v: x.scatter_reduce_(
            0, rows[:, None].expand_as(v), v, "sum", include_self=False
        )
    }
    failures = 0
    ti.enable()
    for name, write in (WRITES | fresh_sum).items():
        for size in (50_000, 5_000_000):
            before = torch.ones(size, 2, dtype=torch.bfloat16)
            expected = write(before.clone(), rows, v).view(torch.int16)
            for spare in (1 << 20, 8 << 20, 24 << 20):
                x = before.clone()
                ti.empty_cache()
                try:
                    with memory_cap(spare):
                        result = write(x, rows, v)
                except (RuntimeError, MemoryError):
                    failures += 1
                    assert torch.equal(x, before), (name, size, spare)
                else:
                    assert torch.equal(result.view(torch.int16), expected), (name, size, spare)
    assert failures > 0
