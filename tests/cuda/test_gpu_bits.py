"""Every path of every kernel gives the CPU's bits. compute-sanitizer runs the marked ones too."""

import pytest
import torch
from reference import assert_same_bits
from steps import SHAPES, assert_matches_cpu, hot_indices, values
from table import ALL_DTYPES, REDUCTIONS

import torch_inplace as ti
from benchmarks.gpu_sweep import VALUES, tuned


@pytest.mark.parametrize(
    ("reduction", "dtype"), [(r, d) for r in REDUCTIONS for d in REDUCTIONS[r]], ids=str
)
def test_scatter(gpu, reduction, dtype):
    scatter = getattr(ti, f"tensor_scatter_{reduction}_")
    for rows, entries, columns in SHAPES:
        x, updates = values((rows, columns), dtype), values((entries, columns), dtype)
        indices = hot_indices(rows, entries)[:, None]
        assert_matches_cpu(gpu, scatter, x, indices, updates, mode="drop")


@pytest.mark.sanitized
@pytest.mark.parametrize("name", VALUES)
def test_other_cut_overs(gpu, name):
    kinds = [("update", torch.half), ("add", torch.float32), ("add", torch.int32)]
    for value in VALUES[name]:
        for reduction, dtype in [*kinds, ("max", torch.float32), ("add", torch.bfloat16)]:
            with tuned(**{name: value}):
                test_scatter(gpu, reduction, dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_special_values(gpu, reduction, dtype):
    info = torch.finfo(dtype)
    sizes = [0.0, info.tiny / 4, info.tiny, info.eps, 1 / 3, 1.0, info.max, torch.inf, torch.nan]
    specials = torch.tensor(sizes + [-size for size in sizes], dtype=torch.float64).to(dtype)
    x, updates = torch.cartesian_prod(specials, specials).T.contiguous()

    def scatter(x, indices, updates):
        result = getattr(ti, f"tensor_scatter_{reduction}")(x, indices, updates)
        return result.masked_fill(result.isnan(), 7.0)  # which NaN comes out is left open

    assert_matches_cpu(gpu, scatter, x, torch.arange(len(x))[:, None], updates)


@pytest.mark.sanitized
@pytest.mark.parametrize("function", [ti.inplace_update, ti.inplace_add])
@pytest.mark.parametrize("entries", [7, 3000])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_rows_along_each_axis(gpu, function, entries, dim):
    shape = [6, 10, 12]
    x, indices = values(shape, torch.float32), hot_indices(shape[dim], entries)
    shape[dim] = entries
    assert_matches_cpu(gpu, function, x, indices, values(shape, x.dtype), dim=dim, mode="wrap")
    assert_matches_cpu(gpu, ti.alias_inplace_read, x, indices, dim=dim, mode="wrap")


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_gather(gpu, dtype):
    for rows, entries, columns in SHAPES:
        x, indices = values((rows, columns), dtype), hot_indices(rows, entries)[:, None]
        assert_matches_cpu(gpu, ti.gather_nd, x, indices, mode="drop", fill_value=1)


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("skip", [0, 1])
def test_select(gpu, dtype, skip):
    for shape in [(33, 3), (33, 64), (33, 1025)]:

        def select(cond, t, e, shape=shape):
            t, e = (side[skip:].view(shape) for side in (t, e))
            return ti.select(cond, t, e, out=t)

        for rank in range(3):
            t, e = (values((shape[0] * shape[1] + skip,), dtype) for _ in range(2))
            assert_matches_cpu(gpu, select, torch.rand(shape[:rank]) < 0.5, t, e)


@pytest.mark.sanitized
@pytest.mark.parametrize("reduction", ["update", "add", "mul", "max"])
@pytest.mark.parametrize("entries", [50, 3000])
def test_gradients(gpu, reduction, entries):
    def gradients(x, indices, updates):
        inputs = [x.requires_grad_(), updates.requires_grad_()]
        result = getattr(ti, f"tensor_scatter_{reduction}")(x, indices, updates, mode="drop")
        return torch.cat(torch.autograd.grad(result, inputs, x.detach()))

    x, updates = values((40, 3), torch.float64), values((entries, 3), torch.float64)
    assert_matches_cpu(gpu, gradients, x, hot_indices(40, entries)[:, None], updates)


def test_a_large_hot_row(gpu):
    x, updates = values((100_000, 32), torch.float32), values((1_000_000, 32), torch.float32)
    for function in (ti.inplace_update, ti.inplace_add):
        assert_matches_cpu(
            gpu, function, x, hot_indices(len(x), len(updates)), updates, mode="drop"
        )


@pytest.mark.parametrize("entries", [5, 5000])
def test_a_large_destination(gpu, entries):
    size, tail = 2**32 + 4096, 1000
    if torch.cuda.mem_get_info(gpu)[0] < 2 * size:
        pytest.skip("needs 9 GB of GPU memory")
    x = torch.zeros(size, dtype=torch.int8, device=gpu)
    expected = torch.zeros(tail, dtype=torch.int8)
    for write in (ti.alias_inplace_update, ti.alias_inplace_add):
        indices, updates = torch.randint(tail, (entries,)), values((entries,), torch.int8)
        write(x, (indices + size - tail).to(gpu), updates.to(gpu))
        write(expected, indices, updates)
    assert_same_bits(ti.alias_inplace_read(x, torch.arange(-tail, 0, device=gpu)), expected)
    assert not x[:-tail].any()
