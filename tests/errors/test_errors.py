"""Each error has its type, names its cause, and leaves the destination as it was."""

import math
import re
from dataclasses import replace

import pytest
import torch
from refusals import NOT_DENSE, is_dense, refused, with_history
from table import (
    ALL_DTYPES,
    IN_PLACE_OPS,
    INTEGERS,
    OPS,
    SEGMENT_OPS,
    SPELLED_OPS,
    WRITE_AND_READ_OPS,
    each,
    values,
)
from torch.autograd import forward_ad

import torch_inplace as ti

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, on sparse and nested

ROW_OPS = [op for op in OPS if "inplace" in op.name]
COORDINATE_OPS = [op for op in WRITE_AND_READ_OPS if "scatter" in op.name or op.name == "gather_nd"]
INDEXED_OPS = ROW_OPS + COORDINATE_OPS
WRITES = [op for op in INDEXED_OPS if op.name not in ("alias_inplace_read", "gather_nd")]
ROW_WRITES = [op for op in ROW_OPS if op in WRITES]
WRITES_WITH_A_TARGET = [op for op in WRITES if op.name != "scatter_nd"]
DIVISIONS = [op for op in OPS if "div" in op.name]
SELECTS = [op for op in OPS if op.name.startswith("select")]


def first(op, dtype=torch.float32, device="cpu"):
    """Rows: 5 indices into shape [4, 3]. Coordinates: 5 pairs into shape [3, 2, 2]."""
    return op.samples(dtype, device)[0]


def index_at(op):
    return 0 if op.name == "scatter_nd" else 1


def updates_at(op):
    return index_at(op) + 1


def swap(sample, at, value):
    return replace(sample, args=(*sample.args[:at], value, *sample.args[at + 1 :]))


def with_options(sample, **options):
    return replace(sample, kwargs=sample.kwargs | options)


def tensor_positions(sample):
    return [at for at, arg in enumerate(sample.args) if torch.is_tensor(arg)]


def assert_refuses(op, sample, error, *phrases):
    """Tries the sample as it is, and then with autograd recording."""
    match = "".join(f"(?=.*{re.escape(phrase)})" for phrase in phrases)
    for variant in (sample, sample.map(with_history)):
        with refused(error, match, *filter(is_dense, variant.args)):
            op(variant)


def test_a_valid_coordinate_before_a_bad_one_is_not_written(device):
    x = torch.zeros(4, 5, device=device)
    indices = torch.tensor([[1, 1], [0, 9]], device=device)
    # The flat offset 9 lies inside the tensor, so each coordinate needs its own check.
    with refused(IndexError, r"index 9 at position \[1, 1\] .* axis 1 with size 5", x):
        ti.tensor_scatter_update_(x, indices, [1.0, 2.0])


@each(ROW_OPS)
@pytest.mark.parametrize("bad", [4, -5, 2**63 - 1, -(2**63)])
def test_a_row_out_of_range(op, bad, device):
    sample = first(op, device=device)
    for i in (torch.tensor([0, -4, bad, 3, 99], device=device), [0, -4, bad, 3, 99]):
        words = f"index {bad} at position 2 ", "size 4", '"wrap" takes it'
        assert_refuses(op, swap(sample, 1, i), IndexError, *words)
    one_row = swap(sample, 2, 1.0) if op in WRITES else sample
    for i in (bad, torch.tensor(bad, device=device)):
        assert_refuses(op, swap(one_row, 1, i), IndexError, f"index {bad} ", "size 4")


@each(COORDINATE_OPS)
@pytest.mark.parametrize("bad", [2, -1, 2**63 - 1, -(2**63)])
def test_a_coordinate_out_of_range(op, bad, device):
    sample = first(op, device=device)
    indices = sample.args[index_at(op)]
    indices[3, 1], indices[4, 0] = bad, 99
    assert_refuses(op, sample, IndexError, f"index {bad} at position [3, 1] ", "axis 1 with size 2")


@each(INDEXED_OPS)
def test_an_unsigned_index_does_not_count_from_the_end(op, device):
    sample = first(op, device=device)
    indices = torch.full_like(sample.args[index_at(op)], -1).view(torch.uint64)
    assert_refuses(op, swap(sample, index_at(op), indices), IndexError, f"index {2**64 - 1} ")


@each(INDEXED_OPS)
@pytest.mark.parametrize("mode", ["raise", "drop", "wrap"])
def test_an_index_beyond_64_bits(op, mode):
    sample = with_options(first(op), mode=mode)
    indices = [2**63] if op in ROW_OPS else [[0, -(2**64)]]
    assert_refuses(op, swap(sample, index_at(op), indices), IndexError, "int64")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize(("rows", "width", "count"), [(50, 1, 200_000), (40, 4096, 100), (9, 0, 9)])
def test_a_late_bad_index_in_a_long_call(dtype, threads, rows, width, count, device, set_threads):
    set_threads(threads)
    x = values((rows, width), dtype).to(device)
    i = torch.randint(rows, (count,), device=device)
    i[-4], i[-1] = rows, rows + 1
    message = f"index {rows} at position {count - 4} "
    for write in (ti.alias_inplace_update, ti.alias_inplace_add, ti.inplace_add):
        with refused(IndexError, message, x):
            write(x, i, 1.0)
    with refused(IndexError, message, x):
        ti.alias_inplace_read(x, i)


@pytest.mark.parametrize("mode", ["raise", "wrap"])
def test_no_index_fits_an_empty_axis(mode, device):
    x = torch.zeros(0, 3, device=device)
    for call in (
        lambda: ti.alias_inplace_add(x, 0, 1.0, mode=mode),
        lambda: ti.alias_inplace_read(x, [0], mode=mode),
        lambda: ti.tensor_scatter_add_(x, [[0, 0]], 1.0, mode=mode),
        lambda: ti.gather_nd(x, [[0]], mode=mode),
    ):
        with refused(IndexError, 'size 0; "drop" in place of "\\w+" skips it$', x):
            call()


@each(ROW_OPS)
@pytest.mark.parametrize("dim", [2, -3, 2**63 - 1, -(2**63), 2**64])
def test_dim_out_of_range(op, dim):
    for sample in op.samples():
        if sample.args[0].dim() == 2:
            assert_refuses(op, with_options(sample, dim=dim), IndexError, "dim", str(dim))


@each(ROW_OPS)
def test_a_0d_tensor_has_no_rows(op):
    assert_refuses(op, swap(first(op), 0, torch.tensor(1.0)), IndexError, "dim 0", "shape []")


@each(INDEXED_OPS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.complex64])
def test_indices_must_be_integers(op, dtype):
    sample = first(op)
    indices = sample.args[index_at(op)].to(dtype)
    one = indices.flatten()[0]
    for form in (indices, indices.tolist(), indices.numpy(), list(indices), one, one.item()):
        assert_refuses(op, swap(sample, index_at(op), form), TypeError, "integer")


@each(SELECTS)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32])
def test_cond_must_be_boolean(op, dtype):
    sample = first(op)
    cond = sample.args[0].to(dtype)
    for form in (cond, cond.tolist(), cond.numpy(), cond.max().item()):
        assert_refuses(op, swap(sample, 0, form), TypeError, "cond must be boolean")


@each([*WRITES_WITH_A_TARGET, *SELECTS, *(op for op in OPS if op.name == "concat")])
def test_a_tensor_of_another_dtype(op, device):
    sample = first(op, device=device)
    at = 1 if op.destination == 2 else 2
    other = sample.args[at].double()
    for form in (other, other.flatten()[0], list(other)):
        assert_refuses(op, swap(sample, at, form), TypeError, "torch.float32", "torch.float64")


@each([op for op in OPS if op.dtypes != ALL_DTYPES])
def test_a_dtype_that_the_reduction_lacks(op):
    for dtype in set(ALL_DTYPES) - set(op.dtypes):
        assert_refuses(op, first(op, dtype), TypeError, f"not defined for {dtype}")


@each(OPS)
@pytest.mark.parametrize("kind", NOT_DENSE)
def test_a_tensor_that_is_not_dense(op, kind):
    sample = first(op)
    for at in tensor_positions(sample):
        assert_refuses(op, swap(sample, at, NOT_DENSE[kind](sample.args[at])), TypeError, "dense")


@each(WRITES_WITH_A_TARGET)
@pytest.mark.parametrize("kind", NOT_DENSE)
def test_a_destination_that_is_not_dense_takes_no_number(op, kind):
    sample = first(op)
    sample = swap(sample, 0, NOT_DENSE[kind](sample.args[0]))
    assert_refuses(op, swap(sample, 2, 1), TypeError, "dense")


@each(IN_PLACE_OPS)
def test_an_in_place_destination_must_be_a_tensor(op):
    sample = first(op)
    x = sample.args[op.destination]
    for form in (x.tolist(), x.numpy(), 1.0):
        with refused(TypeError, "must be a tensor", x):
            op(swap(sample, op.destination, form))


@each(WRITES)
def test_updates_of_the_wrong_shape(op):
    sample = first(op)
    rows, width = shape = list(sample.args[updates_at(op)].shape)
    # torch would broadcast the first three.
    for wrong in ([1, width], [width], [1], [rows + 1, width], [width, rows], [1, *shape]):
        bad = swap(sample, updates_at(op), values(wrong))
        assert_refuses(op, bad, ValueError, f"shape {wrong}", f"shape {shape}")


@each(ROW_WRITES)
def test_an_integer_row_with_its_axis_kept_suggests_a_list(op):
    for i in (1, torch.tensor(1)):
        sample = swap(swap(first(op), 1, i), 2, values((1, 3)))
        assert_refuses(op, sample, ValueError, "[1, 3]", "[3]", "[pos]")


@each(ROW_OPS)
def test_rows_are_at_most_a_vector(op):
    assert_refuses(op, swap(first(op), 1, [[0], [1]]), ValueError, "[2, 1]", "gather_nd")


@each([op for op in COORDINATE_OPS if op in WRITES])
def test_a_vector_of_coordinates_is_ambiguous(op):
    sample = swap(first(op), index_at(op), [0, 1])
    assert_refuses(op, sample, ValueError, "indices[:, None]", "indices[None]")


@each(COORDINATE_OPS)
def test_more_coordinates_than_axes(op):
    sample = swap(first(op), index_at(op), [[0, 0, 0, 0]])
    assert_refuses(op, sample, ValueError, "[1, 4]", "[3, 2, 2]")


@pytest.mark.parametrize("batch_dims", [-1, 2, 3, 2**63 - 1])
def test_batch_dims_must_count_shared_axes(batch_dims):
    with refused(ValueError, r"batch_dims.*\[2, 3, 4\].*\[2, 5, 1\]"):
        ti.gather_nd(values((2, 3, 4)), torch.zeros(2, 5, 1, dtype=torch.int64), batch_dims)


@each(SELECTS)
def test_select_shapes(op):
    sample = first(op)
    for wrong in ([2], [1], [3, 2], [3, 1, 1], [3, 2, 2, 1]):
        bad = swap(sample, 0, values(wrong, torch.bool))
        assert_refuses(op, bad, ValueError, str(wrong), "[3, 2, 2]")
    for at in (1, 2):
        assert_refuses(op, swap(sample, at, values((2, 2))), ValueError, "[2, 2]", "[3, 2, 2]")


def test_a_0d_out_cannot_take_the_other_sides_shape():
    t = torch.tensor(1.0)
    with refused(ValueError, r"\[\].*\[2\]", t):
        ti.select([True, False], t, torch.zeros(2), out=t)


@pytest.mark.parametrize("size", [0, 3, 7])
def test_a_refused_out_is_not_resized(size):
    cond, t = torch.tensor([True, False, True]), values((3,))
    out = torch.ones(size, dtype=torch.float64)
    with refused(TypeError, "float32.*float64", out):
        ti.select(cond, t, t, out=out)
    out = torch.ones(size)
    with refused(RuntimeError, "automatic differentiation", out):
        ti.select(cond, with_history(t), t, out=out)
    with torch.inference_mode():
        out = torch.ones(size)
    with refused(RuntimeError, "(?i)inference", out):
        ti.select(cond, t, t, out=out)


def test_an_out_that_cannot_grow():
    out = torch.from_numpy(torch.ones(2).numpy())
    with refused(RuntimeError, "resiz", out):
        ti.select(True, torch.zeros(300), 0.0, out=out)


@pytest.mark.parametrize(
    ("shapes", "match"),
    [([], "at least one"), ([(2,), ()], r"\[\]"), ([(2, 3), (2, 4)], r"\[2, 3\] and \[2, 4\]")],
)
def test_concat_shapes(shapes, match):
    with refused(ValueError, match):
        ti.concat([values(shape) for shape in shapes])


@pytest.mark.parametrize("sizes", [[2, 2], [3, 3], [6, -1], [], [2**63 - 1, 2**63 - 1, 7]])
def test_bad_sizes(sizes):
    with refused(ValueError, re.escape(f"sizes {sizes}") + r".*\[5, 2\]"):
        ti.split(values((5, 2)), sizes)


def test_a_number_of_parts_is_not_taken_for_a_size():
    with refused(ValueError, "each part's length"):
        ti.split(values((4,)), 4)


@pytest.mark.parametrize("shape", [[-1], [2**32, 2**32], [2**62, 0, 2**62], [2**64], [-(2**63)]])
def test_a_shape_that_cannot_exist(shape):
    with refused(ValueError, "shape"):
        ti.empty(shape, torch.float32)
    with refused(ValueError, "shape"):
        ti.scatter_nd([[0]], 1.0, shape)


@each(OPS)
@pytest.mark.parametrize("ragged", [[[0, 1], [0]], [[0], 0], [0, [0]], [[[0]], [0]], [[], [0]]])
def test_ragged_lists(op, ragged):
    sample = first(op)
    for at in set(tensor_positions(sample)) - {op.destination}:
        assert_refuses(op, swap(sample, at, ragged), ValueError, "ragged")


@each(INDEXED_OPS)
@pytest.mark.parametrize("mode", ["clip", "RAISE", "", "wr\N{LATIN SMALL LETTER AE}p", None, 0])
def test_an_unknown_mode(op, mode):
    for sample in op.samples():
        words = '"raise", "drop" or "wrap"'
        assert_refuses(op, with_options(sample, mode=mode), ValueError, words)


CANNOT_HOLD = [
    (torch.uint8, 300),
    (torch.uint8, -1),
    (torch.int32, 1.5),
    (torch.int32, math.nan),
    (torch.int32, math.inf),
    (torch.int64, 2**63),
    (torch.int64, 2.0**63),
    (torch.uint64, 2**64),
    (torch.int16, 1j),
]


@each([*WRITES_WITH_A_TARGET, *(op for op in SELECTS if op.destination != 2)])
@pytest.mark.parametrize(("dtype", "number"), CANNOT_HOLD)
def test_a_number_that_the_dtype_cannot_hold(op, dtype, number):
    sample = first(op, dtype)
    array = torch.ones(sample.args[2].shape).numpy().astype(object)
    array.flat[-1] = number
    forms = [number, array.tolist()]
    if not isinstance(number, int) or number < 2**63:
        forms.append(array.astype(type(number)))
    for form in forms:
        assert_refuses(op, swap(sample, 2, form), ValueError, f"{dtype} cannot hold {number}")


@pytest.mark.parametrize(("dtype", "number"), [*CANNOT_HOLD, (torch.bool, 2), (torch.float32, 1j)])
def test_a_fill_value_that_the_dtype_cannot_hold(dtype, number):
    with refused(ValueError, f"{dtype} cannot hold"):
        ti.gather_nd(values((2,), dtype), torch.tensor([[5]]), mode="drop", fill_value=number)


@each(DIVISIONS)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_integer_zero_divisor_unless_dropped(op, dtype, device):
    sample = first(op, dtype, device)
    assert_refuses(op, swap(sample, 2, 0), ValueError, "division by zero")
    _, indices, updates = sample.args
    updates[3, 1] = 0
    for mode in ("raise", "drop", "wrap"):
        words = "division by zero", "position 3"
        assert_refuses(op, with_options(sample, mode=mode), ValueError, *words)
    indices[3, 0] = -1
    assert_refuses(op, sample, IndexError, "index -1")
    dropped = with_options(sample, mode="drop")
    expected = op.expected(dropped)
    op.assert_matches(op(dropped), expected)


@each(IN_PLACE_OPS)
def test_a_destination_that_overlaps_itself(op, device):
    sample = first(op, device=device)
    x = sample.args[op.destination]
    windows = x.flatten().as_strided(x.shape, [1] * x.dim())
    for overlapping in (x[:1].expand_as(x), windows):
        with refused(RuntimeError, r"overlap.*clone\(\)", x):
            op(swap(sample, op.destination, overlapping))


def test_a_destination_that_cannot_be_shown_not_to_overlap():
    # Its offsets are 0, 3, 2, 5, 4, 7, but neither stride steps over the other axis.
    x = torch.zeros(8).as_strided((3, 2), (2, 3))
    with refused(RuntimeError, "may overlap", x):
        ti.alias_inplace_add(x, 0, 1.0)


@each(OPS)
@pytest.mark.parametrize("other", ["meta", "cuda"] if torch.cuda.is_available() else ["meta"])
def test_mixed_devices(op, other):
    sample = first(op)
    positions = tensor_positions(sample)
    for at in positions:
        rest = set(positions) - {at}
        # Indices may stay on the host.
        indices = {1, 3} if op in SEGMENT_OPS else {index_at(op)} if op in INDEXED_OPS else set()
        if not rest <= (indices | {1} if op in SPELLED_OPS else indices):
            mixed = swap(sample, at, sample.args[at].to(other))
            assert_refuses(op, mixed, RuntimeError, "device", "cpu", other)


@each(IN_PLACE_OPS)
def test_autograds_refusals(op, device):
    sample = first(op, device=device)
    x = sample.args[op.destination]
    leaf = x.clone().requires_grad_()
    with torch.inference_mode():
        inference = x.clone()
    for destination, match in [
        (leaf, "a leaf Variable that requires grad"),
        (leaf[:], "a view of a leaf Variable"),
        (with_history(x)[None].unbind()[0], "multiple views"),
        (inference, "inference"),
    ]:
        with refused(RuntimeError, match, destination):
            op(swap(sample, op.destination, destination))


@each([op for op in WRITES if op.destination is not None])
def test_a_failed_write_leaves_the_tangent_and_earlier_graphs_usable(op, device):
    sample = first(op, device=device)
    x, indices, updates = sample.args
    indices[-1] = 99
    with forward_ad.dual_level():
        tangent = values(x.shape).to(device)
        dual = forward_ad.make_dual(x, tangent)
        with refused(IndexError, "99", x, forward_ad.unpack_dual(dual).tangent):
            op.function(dual, indices, forward_ad.make_dual(updates, updates.clone()))
    leaf = x.clone().requires_grad_()
    saved = leaf.exp()
    with refused(IndexError, "99", saved):
        op.function(saved, indices, with_history(updates))
    saved.sum().backward()
    assert torch.equal(leaf.grad, leaf.exp())


@each([op for op in WRITES if op.name in ("alias_inplace_add", "tensor_scatter_mul_")])
def test_a_compiled_call_that_fails_writes_nothing(op, device):
    x, indices, updates = first(op, device=device).args
    indices[-1] = 99
    before = x.clone()
    compiled = torch.compile(op.function, fullgraph=True, backend="aot_eager")
    with pytest.raises((IndexError, RuntimeError), match="index 99"):
        compiled(x, indices, updates)
    assert torch.equal(x, before)


@pytest.mark.parametrize(
    "write",
    [lambda x: ti.alias_inplace_update(x, 0, 1), lambda x: ti.select(False, x, 1, out=x)],
    ids=["scatter", "select"],
)
def test_a_tangent_that_cannot_be_written_is_found_before_the_write(write):
    with torch.autograd.forward_ad.dual_level():
        x = torch.autograd.forward_ad.make_dual(torch.zeros(3), torch.zeros(3, requires_grad=True))
        with refused(RuntimeError, "leaf", x):
            write(x)
