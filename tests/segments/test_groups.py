"""A Groups holds what it was made from, stands for that index with the same bits, and travels."""

import copy
import io
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from reference import assert_same_bits
from refusals import refused
from table import INTEGERS, values

import torch_inplace as ti

RELEASED = Path(__file__).parents[1] / "released"
ROW_WRITES = [
    f"{alias}inplace_{name}" for alias in ("alias_", "") for name in ("update", "add", "sub")
]


def assert_holds(groups, index, size):
    assert (groups.index.tolist(), groups.size, len(groups)) == (index, size, len(index))
    assert groups.counts.tolist() == [index.count(group) for group in range(size)]
    assert groups.index.dtype == groups.counts.dtype == torch.int64
    firsts = [index.index(group) if group in index else -1 for group in range(size)]
    assert ti.segment_argmax(torch.zeros_like(groups.index), groups).tolist() == firsts


@pytest.mark.parametrize(
    ("index", "size", "mode", "kept"),
    [
        ([2, 0, 2], 4, "raise", [2, 0, 2]),
        ([0, 0, 1], 2, "assert", [0, 0, 1]),
        ([2, -1, 3, 0, -7], 3, "drop", [2, -1, -1, 0, -1]),
        ([5, -1, 3], 3, "wrap", [2, 2, 0]),
        ([], 2, "raise", []),
        ([0], 0, "drop", [-1]),
    ],
)
def test_what_it_holds(index, size, mode, kept, device):
    tensor = torch.tensor(index, dtype=torch.int64, device=device)
    for form in (tensor, tensor.int(), tensor.repeat_interleave(2)[::2], index, np.int8(index)):
        assert_holds(ti.Groups(form, np.int32(size), mode=mode), kept, size)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_offsets(dtype, device):
    offsets = torch.tensor([0, 0, 2, 2, 5, 5], device=device).to(dtype)
    for form in (offsets, offsets.tolist(), offsets.cpu().numpy()):
        assert_holds(ti.Groups.from_offsets(form), [1, 1, 3, 3, 3], 5)
    assert_holds(ti.Groups.from_offsets(offsets[:1]), [], 0)


@pytest.mark.parametrize(
    ("offsets", "error", "words"),
    [
        ([], ValueError, "start at 0"),
        ([1, 2], ValueError, "start at 0, not at 1"),
        ([0, 3, 2, 1], ValueError, "never fall, but 2 at position 2 follows 3"),
        ([0, 2**63 - 1, -2], ValueError, "never fall"),
        ([0, 2**31], ValueError, "at most 2147483647"),
        ([[0, 1]], ValueError, "offsets must be a vector"),
        (torch.tensor([0.0, 1.0]), TypeError, "integers"),
    ],
)
def test_bad_offsets(offsets, error, words):
    with refused(error, words):
        ti.Groups.from_offsets(offsets)


@pytest.mark.parametrize(
    ("index", "size", "error", "words"),
    [
        ([0, 3], 3, IndexError, "index 3 at position 1 .* size 3"),
        ([-1], 3, IndexError, "index -1 at position 0"),
        ([[0]], 1, ValueError, r"vector, but has shape \[1, 1\]"),
        ([0.0], 1, TypeError, "integer"),
        ([0], -1, ValueError, "size must not be negative"),
        ([0], 2**31, ValueError, "at most 2147483647 groups"),
        ([0], None, TypeError, "size must be an integer"),
    ],
)
def test_a_bad_index_or_size(index, size, error, words):
    with refused(error, words):
        ti.Groups(index, size)


def test_it_never_changes():
    index = torch.tensor([1, 0, 1], dtype=torch.int32)
    groups = ti.Groups(index, 2)
    for tensor in (index, groups.index, groups.counts):
        tensor.zero_()
    for name in ("index", "size", "counts"):
        with pytest.raises(AttributeError):
            setattr(groups, name, 0)
    assert_holds(groups, [1, 0, 1], 2)


def test_moving_it(device):
    groups = ti.Groups([1, 0, 1], 2)
    assert_holds(groups.to(device), [1, 0, 1], 2)
    assert repr(groups.to("meta")) == "Groups(len=3, size=2, device='meta')"
    with refused(TypeError, "takes a device"):
        groups.to(torch.float32)


def saved_and_loaded(groups, **options):
    file = io.BytesIO()
    torch.save({"graph": groups}, file, **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)["graph"]


@pytest.mark.parametrize(
    "travel", [lambda groups: pickle.loads(pickle.dumps(groups)), copy.deepcopy, saved_and_loaded]
)
def test_it_is_stored(travel, device):
    groups = ti.Groups(torch.tensor([2, -1, 0, 2], device=device), 4, mode="drop")
    assert_holds(travel(groups), [2, -1, 0, 2], 4)


def test_only_the_index_and_the_size_are_stored():
    assert len(pickle.dumps(ti.Groups(torch.arange(10_000), 100_000))) < 41_000


def test_a_released_file_opens():
    assert_holds(torch.load(RELEASED / "groups.pt", weights_only=True), [2, -1, 0, 2, 4], 6)


def test_a_format_that_fills_tensors_late_is_refused():
    with pytest.raises(RuntimeError, match="old format"):
        saved_and_loaded(ti.Groups([1], 2), _use_new_zipfile_serialization=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16])
@pytest.mark.parametrize(("shape", "dim"), [((9,), 0), ((9, 3), 0), ((9, 70), 0), ((2, 9, 5), -2)])
def test_it_stands_for_i_in_every_row_function(shape, dim, dtype, device):
    index = torch.randint(-1, 8, (300,), device=device)
    groups, x = ti.Groups(index, 9, mode="drop"), values(shape, dtype).to(device)
    read = reference.read_rows(x, index, dim, "drop")
    assert_same_bits(ti.alias_inplace_read(x, groups, dim=dim, mode="wrap"), read)
    for v in (values(read.shape, dtype).to(device), values((), dtype).to(device)):
        for name in ROW_WRITES:
            expected = reference.write_rows(x, index, v, name.rpartition("_")[2], dim, "drop")
            assert_same_bits(getattr(ti, name)(x.clone(), groups, v, dim=dim), expected)


@pytest.mark.parametrize("name", ROW_WRITES)
def test_lengths_must_fit(name):
    groups, write = ti.Groups([0, 2], 3), getattr(ti, name)
    for rows in (2, 4):
        x = torch.zeros(rows, 2)
        with refused(ValueError, f"Groups has size 3, .* length {rows}", x):
            write(x, groups, 1.0)
        with refused(ValueError, "Groups has size 3"):
            ti.alias_inplace_read(x, groups)
    x = torch.zeros(3, 2)
    with refused(ValueError, r"need shape \[2, 2\]", x):
        write(x, groups, torch.ones(3, 2))
    with refused(RuntimeError, r"Groups is on cpu.*\.to\("):
        write(x.to("meta"), groups, 1.0)


def test_an_empty_one_takes_an_empty_list():
    assert ti.inplace_add([[1, 2]], ti.Groups([], 1), []).tolist() == [[1, 2]]


def test_coordinates_take_none():
    with refused(TypeError, "not Groups"):
        ti.gather_nd([1, 2], ti.Groups([0], 2))


def test_one_made_in_inference_mode_serves_training():
    with torch.inference_mode():
        groups = ti.Groups([1, 1], 2)
    x = torch.ones(2, requires_grad=True)
    ti.segment_reduce(ti.alias_inplace_read(x, groups), groups).sum().backward()
    assert x.grad.tolist() == [0, 2]


def test_threads_share_one():
    index, source = torch.randint(50, (2, 4000))
    groups, sources = ti.Groups(index, 50), ti.Groups(source, 50)
    tables, results = values((4, 50, 16)), {}

    def gradient(table, index, source):
        table = table.clone().requires_grad_()
        ti.segment_reduce(table, index, 50, source=source).square().sum().backward()
        return table.grad

    def work(at):
        results[at] = [gradient(tables[at], groups, sources) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(at,)) for at in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for at, table in enumerate(tables):
        for result in results[at]:
            assert_same_bits(result, gradient(table, index, source))


@pytest.mark.parametrize("width", [1, 40])
def test_forged_tensors_never_lead_outside(width, device):
    ops, extremes = torch.ops.torch_inplace, torch.tensor([-(2**31), -1, 0, 7, 9, 500, 2**31 - 1])
    for _ in range(20):
        index, offsets, order = (
            extremes[torch.randint(7, (n,))].int().to(device) for n in (500, 10, 500)
        )
        kept = {"offsets": offsets, "order": order}
        room = torch.zeros(3, 9, width, device=device)
        v = torch.ones(500, width, device=device, requires_grad=True)
        table = torch.ones(9, width, device=device, requires_grad=True)
        fused = {"source": index, "source_offsets": offsets, "source_order": order, **kept}
        results = [
            ops.alias_inplace_add(room[1], index, v.detach(), **kept),
            ops.inplace_update(table, index, v, **kept),
            ops.segment_reduce(table, index, 9, weights=v[:, 0], **fused),
            ops.segment_reduce(table, index, 9, "amax", **fused),
            ops.segment_softmax(v, index, 9, **kept),
        ]
        sum(result.sum() for result in results).backward()
        assert not room[0].any() and not room[2].any()
        assert ops.segment_argmax(v, index, 9, **kept).max() < 500


def test_one_that_was_moved_during_evaluation_can_be_trained_with():
    with torch.inference_mode():
        groups = ti.Groups([1, 1], 2).to("meta")
    assert ti.segment_reduce(torch.ones(2, device="meta", requires_grad=True), groups).requires_grad
