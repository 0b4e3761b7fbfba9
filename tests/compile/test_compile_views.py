"""A compiled write lands where the eager one does, whatever view it goes through."""

from contextlib import nullcontext

import pytest
import torch
from compiling import assert_same_trees, each_backend, each_shape_mode, static_and_dynamic
from compiling import fresh_compiler as fresh_compiler
from table import values

import torch_inplace as ti

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.compiles_slowly]

VIEWS = [
    lambda x, layer: x,
    lambda x, layer: x[1],
    lambda x, layer: x[-1],
    lambda x, layer: x[layer],
    lambda x, layer: x[1:],
    lambda x, layer: x[layer:],
    lambda x, layer: x[1:][1],
    lambda x, layer: x[:, 1::2],
    lambda x, layer: x[1:, 1:, 2],
    lambda x, layer: x.transpose(0, 2)[1],
    lambda x, layer: x[2].diagonal(1),
    lambda x, layer: x.unbind(1)[2],
    lambda x, layer: x.detach()[1],
]

# Both writes take all their operands from existing tensors, so Inductor has no C++ to compile.
NEVER = torch.tensor(False)


def scatter(x):
    ti.alias_inplace_add(x, -1, x[0])


def select(x):
    ti.select(NEVER, x, x[(1,) * x.dim()], out=x)


each_write = pytest.mark.parametrize("write", [scatter, select])


def assert_same_effects(function, compiled, storages, place, *args):
    """Calls both on `place` of their own copies of the storages, and compares all of those."""
    ours, theirs = ([storage.clone() for storage in storages] for _ in range(2))
    actual = compiled([place(storage) for storage in ours], *args)
    expected = function([place(storage) for storage in theirs], *args)
    assert_same_trees((actual, ours), (expected, theirs))


@pytest.mark.parametrize("backend", [pytest.param("aot_eager", marks=pytest.mark.long), "inductor"])
@each_shape_mode
def test_views_of_inputs_that_move_in_their_storage(backend, dynamic):
    def function(bases, layer):
        for x, view in zip(bases, VIEWS, strict=True):
            select(view(x, layer))
            scatter(view(x, layer))

    compiled = torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)
    # Nothing guards an offset, so one graph serves several. Each shape is first seen at another.
    for shape, layer, starts in [((9, 5, 7), 1, (0, 2)), ((10, 6, 8), 2, (3, 0, 2))]:
        for start in starts:
            storages = [values(shape) for _ in VIEWS]
            rows = slice(start, start + shape[0] - 5)
            assert_same_effects(function, compiled, storages, lambda s, r=rows: s[r], layer)


@each_backend
@static_and_dynamic
@pytest.mark.parametrize(
    "place", [lambda s: s[1:, ::2, 1:], lambda s: s[1].permute(2, 0, 1)], ids=["gaps", "permuted"]
)
def test_inputs_that_are_not_contiguous(place, backend, dynamic):
    def function(bases):
        for view in (bases[0], bases[1][1:], bases[2][:, 1]):
            select(view)
            scatter(view)
        # This changes the strides of the traced value.
        bases[2].neg_()
        scatter(view)

    compiled = torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)
    assert_same_effects(function, compiled, [values((4, 7, 5, 3)) for _ in range(3)], place)


@each_write
@each_shape_mode
def test_reads_before_and_after_the_write(write, dynamic):
    def function(bases):
        fused, kept, chained = bases
        before = fused[1] * 2
        write(fused[1])
        old = kept.clone()
        write(kept[1:])
        states = []
        for layer in (1, 2, 1):
            write(chained[layer])
            states.append(chained[1] + chained[2])
        return before + fused[1], kept - old, states

    compiled = torch.compile(function, dynamic=dynamic, fullgraph=True)
    for shape, start in [((7, 4, 3), 3), ((8, 5, 6), 0)]:
        storages = [values(shape) for _ in range(3)]
        assert_same_effects(function, compiled, storages, lambda s, start=start: s[start:])


@each_write
@each_shape_mode
def test_intermediates(write, dynamic):
    def function(bases):
        (x,) = bases
        doubled, turned, part = x * 2, x.transpose(0, 1) + 1, x + 2
        fresh, twin, copy = torch.ones_like(x), torch.ones_like(x), x[1:].clone()
        joined = torch.cat([part, x])
        for view in (doubled[1], turned[1:], part[2], fresh[1], copy[1], joined[3:]):
            write(view)
        return doubled, turned, part, fresh, twin, copy, joined

    compiled = torch.compile(function, dynamic=dynamic, fullgraph=True)
    for shape in [(6, 4, 3), (7, 5, 6)]:
        assert_same_effects(function, compiled, [values(shape)], lambda s: s[2:])


@each_backend
@static_and_dynamic
def test_views_that_reinterpret_their_base(backend, dynamic):
    def function(bases):
        as_bits, as_parts, conjugated = bases
        for view in (as_bits[1].view(torch.int32), torch.view_as_real(as_parts)[1:]):
            select(view)
            scatter(view)
        ti.alias_inplace_update(conjugated[1].conj(), 0, 2j)

    compiled = torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)
    storages = [values((5, 4), dtype) for dtype in (torch.float32, *[torch.complex64] * 2)]
    assert_same_effects(function, compiled, storages, lambda s: s[2:])


@each_backend
def test_a_view_chosen_by_a_tensor(backend):
    def function(bases, layer):
        scatter(bases[0][layer.item()])

    compiled = torch.compile(function, backend=backend, fullgraph=True)
    for layer in (2, 1, -1):
        assert_same_effects(
            function, compiled, [values((6, 4, 3))], lambda s: s[2:], torch.tensor(layer)
        )


@pytest.mark.parametrize("context", [torch.inference_mode, nullcontext])
def test_a_clone_stays_apart_from_the_input(context):
    def function(bases):
        cloned_after, cloned_between, cloned_before = bases
        scatter(cloned_after)
        scatter(cloned_between)
        between = cloned_between.clone()
        scatter(cloned_between)
        copy, replacement = cloned_before.clone(), cloned_before + 1
        scatter(copy)
        cloned_before.copy_(replacement)
        return cloned_after.clone(), between, copy, cloned_after[1], cloned_before[1]

    with context():
        compiled = torch.compile(function, fullgraph=True)
        storages = [values((4, 3)) for _ in range(3)]
        assert_same_effects(function, compiled, storages, lambda s: s)
        results = compiled(storages)
    assert not any(map(torch.Tensor.is_set_to, results[:3], storages))
    assert results[3].is_set_to(storages[0][1])


@static_and_dynamic
def test_updates_and_indices_are_read_as_they_were(dynamic):
    def function(bases, permutation):
        x, cloned, own_indices = bases
        ti.alias_inplace_update(x, permutation, x)
        ti.alias_inplace_update(cloned, permutation, cloned.clone())
        ti.alias_inplace_add(own_indices, own_indices.clone(), 1, mode="wrap")

    compiled = torch.compile(function, dynamic=dynamic, fullgraph=True)
    storages = [values((50, 3)), values((50, 3)), torch.randperm(50)]
    assert_same_effects(function, compiled, storages, lambda s: s, torch.randperm(50))
