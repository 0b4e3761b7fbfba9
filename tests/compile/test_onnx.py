"""Exported models, run in ONNX Runtime. An export takes seconds, so each holds many calls."""

import math
import re

import numpy as np
import pytest
import torch
from exporting import (
    AUTO,
    RUN_FAILED,
    Model,
    assert_eager_bits,
    check,
    copies,
    export,
    onnx,
    onnxruntime,
    ti_onnx,
)
from reference import assert_same_bits
from table import COMPLEX, ONLY_MOVED, REDUCTIONS, WRITE_AND_READ_OPS, as_tuple, each, values

import torch_inplace as ti
from torch_inplace import functional as F


def write(reduction):
    return getattr(ti, f"tensor_scatter_{reduction}")


# All reductions share their addressing, and a write shares its copying twin's translation.
COVERED_BY_OTHERS = re.compile(r"inplace_.*|tensor_scatter_.*[^_]|.*_(sub|mul|max)_?")


@each([op for op in WRITE_AND_READ_OPS if not COVERED_BY_OTHERS.fullmatch(op.name)])
def test_every_sample_gives_the_bits_of_eager(op):
    samples = op.samples()

    def run_all(*tensors):
        remaining = iter(tensors)
        calls = [sample.map(lambda _: next(remaining)) for sample in samples]
        return [result for sample in calls for result in as_tuple(op(sample))]

    check(run_all, *(arg for sample in samples for arg in sample.args if torch.is_tensor(arg)))


@pytest.mark.parametrize(
    "dtype", [d for d in REDUCTIONS["update"] if d not in COMPLEX + ONLY_MOVED], ids=str
)
@pytest.mark.long
def test_every_dtype(dtype):
    def run_all(x, indices, updates, cond):
        reductions = [name for name, dtypes in REDUCTIONS.items() if dtype in dtypes]
        results = [
            *(write(name)(x, indices, updates, mode="drop") for name in reductions),
            ti.gather_nd(x, indices, mode="drop", fill_value=1),
            ti.select(cond, x, updates[0, 0]),
            ti.concat([x, updates]),
        ]
        # ONNXProgram cannot hand back a uint64.
        return [result.long() if dtype == torch.uint64 else result for result in results]

    indices = torch.tensor([[2], [0], [2], [-1], [2], [0]])
    check(
        run_all, values((4, 5), dtype), indices, values((6, 5), dtype), values((4, 5), torch.bool)
    )


def test_every_index_dtype_at_its_extremes():
    dtypes = [torch.int8, torch.int32, torch.int64, torch.uint8, torch.uint64]
    indices = [torch.tensor([torch.iinfo(d).min, torch.iinfo(d).max, 5], dtype=d) for d in dtypes]

    def run_all(x, *indices):
        return [ti.alias_inplace_read(x, i, mode=m) for i in indices for m in ("wrap", "drop")]

    check(run_all, values((7,)), *indices)


@pytest.fixture(scope="module")
def all_reductions():
    def run_all(x, indices, updates):
        return [write(name)(x, indices, updates) for name in REDUCTIONS]

    example = values((5, 2)), torch.tensor([[0], [3], [1]]), values((3, 2))
    return export(run_all, *example, dynamic=[{0: AUTO}] * 3), run_all


@pytest.mark.parametrize("rows", [1, 7])
def test_many_repeats_on_several_threads_though_the_example_had_none(all_reductions, rows):
    program, function = all_reductions
    count = 200_000
    args = values((rows, 2)), torch.randint(rows, (count, 1)), 1 + torch.randn(count, 2) / 100
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {name.name: arg.numpy() for name, arg in zip(session.get_inputs(), args, strict=True)}
    for got, wanted in zip(session.run(None, feed), function(*args), strict=True):
        assert_same_bits(torch.from_numpy(got), wanted)


@pytest.mark.parametrize(("rows", "entries"), [(3, 0), (0, 0), (1, 1)])
def test_dynamic_sizes_down_to_none(all_reductions, rows, entries):
    indices = torch.zeros(entries, 1, dtype=torch.int64)
    assert_eager_bits(*all_reductions, values((rows, 2)), indices, values((entries, 2)))


def test_nan_infinity_and_the_sign_of_zero(all_reductions):
    special = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0])
    x, first, second = (part.reshape(-1, 2) for part in torch.cartesian_prod(*[special] * 3).T)
    indices = torch.arange(len(x)).repeat(2)[:, None]
    assert_eager_bits(*all_reductions, x.contiguous(), indices, torch.cat([first, second]))
    check(ti.select, torch.arange(6) % 2 == 0, special, special.roll(-1))


def test_half_floats_are_summed_in_float32():
    def count(indices, ones):
        return ti.scatter_nd(indices, ones, [1])

    args = torch.zeros(5000, 1, dtype=torch.int64), torch.ones(5000, dtype=torch.float16)
    assert export(count, *args)(*args)[0].item() == 5000


def test_integer_division():
    def divide(x, indices, divisors):
        return ti.tensor_scatter_div(x, indices, divisors, mode="drop")

    x, divisors = torch.tensor([-(2**63), -7]), torch.tensor([-1, 2, 0, 2])
    indices = torch.tensor([[0], [1], [-1], [0]])
    program = export(divide, x, indices, divisors)
    assert_eager_bits(program, divide, x, indices, divisors)
    with pytest.raises(Exception, match="division by zero"):
        program(x, indices.abs(), divisors)


def with_wrapped_indices(model):
    """The model as a GPU runtime runs it, where no operator complains of an index."""
    node, nodes = onnx.helper.make_node, []
    for at, old in enumerate(model.graph.node):
        if old.op_type in ("Gather", "GatherElements", "ScatterElements"):
            axis = next((given.i for given in old.attribute if given.name == "axis"), 0)
            shape, place, size, wrapped = (f"wrap_{at}_{part}" for part in range(4))
            nodes += [
                node("Shape", [old.input[0]], [shape]),
                node("Constant", [], [place], value_int=axis),
                node("Gather", [shape, place], [size]),
                node("Mod", [old.input[1], size], [wrapped]),
            ]
            old.input[1] = wrapped
        nodes.append(old)
    edited = onnx.ModelProto()
    edited.CopyFrom(model)
    del edited.graph.node[:]
    edited.graph.node.extend(nodes)
    return edited.SerializeToString()


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: ti.inplace_update(x, i, 1), [-4, 3], [[0, 4], [-5, 0], [5, 2**62]]),
        (lambda x, i: ti.tensor_scatter_add(x, i[None], 1), [3, 4], [[0, 9], [-1, 0], [1, -1]]),
        (lambda x, i: ti.gather_nd(x, i), [3, 4], [[0, 5], [-1, 0], [4, 0]]),
    ],
    ids=["rows", "coordinates", "gather"],
)
def test_a_bad_index_fails_the_run(function, good, bad):
    x = values((4, 5))
    program = export(function, x, torch.tensor(good))
    assert_eager_bits(program, function, x, torch.tensor(good))
    for index in bad:
        with pytest.raises(RUN_FAILED, match="out of data bounds"):
            program(x, torch.tensor(index))
    lenient = onnxruntime.InferenceSession(with_wrapped_indices(program.model_proto))
    names = [argument.name for argument in lenient.get_inputs()]
    [got] = lenient.run(None, dict(zip(names, [x.numpy(), np.array(good)], strict=True)))
    assert_same_bits(torch.from_numpy(got), function(x, torch.tensor(good)))
    for index in bad:
        with pytest.raises(Exception, match="cannot be reshaped"):
            lenient.run(None, dict(zip(names, [x.numpy(), np.array(index)], strict=True)))


def test_writes_through_views_and_at_a_row_that_a_size_gives():
    def step(cache, position, key):
        before = ti.deep_copy(cache)
        ti.alias_inplace_update(cache[1], position, key, dim=1, mode="drop")
        ti.alias_inplace_add(cache[:, 0].T, key.shape[1], 0.5)
        ti.select(cache[0] > 0, cache[1], 0, out=cache[0])
        return cache, before, ti.empty([key.shape[1]], torch.int32, init=True)

    example = values((2, 3, 6)), torch.tensor([0, 1]), values((3, 2))
    program = export(step, *example, dynamic=[None, {0: AUTO}, {1: AUTO}])
    assert_eager_bits(program, step, values((2, 3, 6)), torch.tensor([4, -1, 4]), values((3, 3)))


def test_batched_calls():
    def run_all(x, i, v):
        written = torch.vmap(lambda *args: ti.inplace_add(*args, dim=1, mode="drop"))(x, i, v)
        return written, torch.vmap(lambda x, i: ti.alias_inplace_read(x, i, dim=1))(x, i)

    check(run_all, values((2, 3, 4)), torch.tensor([[1, 1], [-1, 3]]), values((2, 3, 2)))


def test_calls_on_constants_survive_the_optimizer():
    def run_all(x):
        return [x * write(name)([2.0, 3.0], [[1], [1]], [5.0, 7.0]) for name in REDUCTIONS]

    check(run_all, values((2,)))


def test_the_arguments_of_torchs_export_work(tmp_path):
    class Lookup(torch.nn.Linear):
        def forward(self, i):
            return ti.alias_inplace_read(self.weight, i).sin()

    model, path = Lookup(3, 4).eval(), tmp_path / "model.onnx"
    ti_onnx.export(
        model,
        (),
        path,
        kwargs={"i": torch.tensor([0, 1])},
        input_names=["rows"],
        output_names=["found"],
        dynamic_shapes={"i": {0: "count"}},
        opset_version=18,
        custom_translation_table={torch.ops.aten.sin.default: lambda x: -x},
        optimize=False,
    )
    session = onnxruntime.InferenceSession(path)
    assert session.get_inputs()[0].shape == ["count"]
    [found] = session.run(["found"], {"rows": torch.tensor([3, 3, -4]).numpy()})
    assert torch.equal(torch.from_numpy(found), -model.weight[[3, 3, 0]])


def test_an_exported_program_is_accepted():
    args = values((3, 2)), torch.tensor([1, 1]), values((2, 2))
    exported = torch.export.export(Model(ti.alias_inplace_add), copies(args))
    for program in (exported, exported.run_decompositions()):
        assert_eager_bits(ti_onnx.export(program), ti.alias_inplace_add, *args)


@pytest.mark.parametrize("kind", ["buffer", "transient buffer", "parameter", "attribute"])
def test_state_that_must_persist_is_refused_and_leaves_no_file(kind, tmp_path):
    model = Model(lambda i: ti.alias_inplace_add(model.counts[1:], i, 1) * 2)
    if kind.endswith("buffer"):
        model.register_buffer("counts", torch.zeros(3), persistent=kind == "buffer")
    else:
        model.counts = (
            torch.nn.Parameter(torch.zeros(3), False) if kind == "parameter" else torch.zeros(3)
        )
    with pytest.raises(ValueError, match=r"`counts`.*keeps no state"):
        ti_onnx.export(model, (torch.tensor([0]),), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_write_to_an_input_warns_unless_it_is_returned(recwarn):
    args = values((3,)), torch.tensor([1])
    export(lambda x, i: ti.alias_inplace_add(x, i, 1), *args)
    assert not [w for w in recwarn if "never changes an input" in str(w.message)]
    with pytest.warns(UserWarning, match="never changes an input"):
        check(lambda x, i: ti.alias_inplace_add(x, i, 1) * 2, *args)


@pytest.mark.parametrize(
    ("dtype", "options", "reason"),
    [
        (torch.complex64, {}, "view_as_real"),
        (torch.float8_e4m3fn, {}, "cannot index or join FLOAT8E4M3FN"),
        (torch.float32, {"opset_version": 17}, "at least 18"),
        (torch.float32, {"dynamo": False}, "dynamo=False"),
    ],
)
def test_other_refusals_give_their_reason(dtype, options, reason):
    with pytest.raises(ValueError, match=reason):
        export(ti.alias_inplace_read, values((3,), dtype), torch.tensor([1]), **options)


def test_numbers_keep_all_their_bits():
    def function(x, big):
        written = ti.inplace_update(ti.inplace_add(x, 0, 0.1), 1, 1e300)
        chosen = ti.select(x > 0, x, 0.1), ti.select(written > 1, 1.5, 0.1)
        return written, *chosen, ti.inplace_update(big, 0, 2**64 - 1).long()

    check(function, torch.zeros(2, dtype=torch.float64), torch.zeros(2, dtype=torch.uint64))


def test_a_groups_made_beforehand_stands_for_rows():
    groups = ti.Groups([2, -1, 2], 3, mode="drop")
    check(lambda x, v: ti.inplace_add(x, groups, v), values((3, 2)), values((3, 2)))


def test_assert_fails_the_run_on_a_bad_index():
    def read(x, i):
        return ti.alias_inplace_read(x, i, mode="assert")

    program = export(read, values((3, 2)), torch.tensor([1, -1]))
    with pytest.raises(RUN_FAILED):
        program(values((3, 2)), torch.tensor([1, 3]))


def test_an_index_for_each_element():
    def function(x, index, src):
        return (
            F.gather(x, 0, index),
            F.take_along_dim(x, index[:1, :1] - 3, -1),
            F.scatter(x, 1, index, src),
            F.scatter_add(x, -2, index - 1, src, bounds="drop"),
            F.scatter_reduce(x, 2, index + 9, src, "amax", bounds="wrap"),
        )

    x, index, src = values((4, 5, 3)), torch.randint(3, (4, 4, 2)), values((5, 4, 3))
    program = export(function, x, index, src)
    assert_eager_bits(program, function, x, index, src)
    with pytest.raises(RUN_FAILED):
        program(x, index - 1, src)
