"""A compiled write allocates no copy of its destination, and its position may change."""

import pytest
import torch
from compiling import assert_same_trees, static_and_dynamic
from compiling import fresh_compiler as fresh_compiler
from torch._dynamo.testing import CompileCounterWithBackend

import torch_inplace as ti
from benchmarks.allocations import allocations

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.compiles_slowly]

LAYERS, LENGTH, WIDTH = 4, 512, 8
LAYER_BYTES = LENGTH * WIDTH * 4


def new_cache():
    return torch.randn(LAYERS, LENGTH, WIDTH)


def bytes_allocated(function, *args):
    return allocations(lambda: function(*args)).total


def bytes_of_a_later_call(function, *args, **options):
    """Also checks the compiled function against eager mode."""
    compiled = torch.compile(function, fullgraph=True, **options)
    copies = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, args)
    assert_same_trees((compiled(*args), args), (function(*copies), copies))
    return bytes_allocated(compiled, *args)


def whole(cache, position, v):
    return ti.alias_inplace_update(cache, position, v[:, None], dim=1)


def one_layer(cache, position, v):
    return ti.alias_inplace_add(cache[2], position, v[:1])


def later_layers(cache, position, v):
    ti.tensor_scatter_max_(cache[1:].transpose(0, 1), position[None], v[None, 1:])


def layers_that_feed_each_other(cache, position, v):
    state = v[:1]
    for layer in range(LAYERS):
        ti.alias_inplace_update(cache[layer], position, state)
        state = state @ cache[layer, :WIDTH]
    return state


def selected(cache, position, v):
    layer = cache[1]
    ti.select(position[0] > 0, layer, cache[0], out=layer)


WRITES = [whole, one_layer, later_layers, layers_that_feed_each_other, selected]


@static_and_dynamic
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_writes_make_no_copy(context, dynamic):
    def function(caches, *args):
        return [write(cache, *args) for write, cache in zip(WRITES, caches, strict=True)]

    with context():
        args = [new_cache() for _ in WRITES], torch.tensor([3]), torch.randn(LAYERS, WIDTH)
        assert bytes_of_a_later_call(function, *args, dynamic=dynamic) < LAYER_BYTES / 10


@static_and_dynamic
def test_an_input_that_is_a_view_is_not_copied(dynamic):
    def write(layer, strided, v):
        ti.alias_inplace_update(layer[1:], 3, v)
        ti.alias_inplace_update(strided, 3, v)

    args = new_cache()[2], new_cache()[1, ::2], torch.randn(WIDTH)
    assert bytes_of_a_later_call(write, *args, dynamic=dynamic) < LAYER_BYTES / 10


@static_and_dynamic
def test_buffers_of_a_module_are_not_copied(dynamic):
    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(LAYERS, LENGTH, WIDTH))
            self.register_buffer("position", torch.tensor(0))

        def forward(self, v):
            for layer in range(LAYERS):
                ti.alias_inplace_update(self.keys[layer], self.position, v[layer])
            self.position += 1

    cache, v = Cache(), torch.randn(LAYERS, WIDTH)
    compiled = torch.compile(cache, dynamic=dynamic, fullgraph=True)
    compiled(v)
    assert bytes_allocated(compiled, v) < LAYER_BYTES / 10
    assert torch.equal(cache.keys[:, :3], torch.stack([v, v, torch.zeros_like(v)], dim=1))


@pytest.mark.parametrize(
    ("spell", "graphs"),
    [(int, 2), (lambda t: [t], 2), (torch.tensor, 1)],
    ids=["integer", "list", "tensor"],
)
def test_a_moving_position_does_not_recompile(spell, graphs):
    def write(cache, layer, position, v):
        ti.alias_inplace_update(cache[layer], position, v)

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(write, backend=counter, fullgraph=True)
    actual, expected = torch.zeros(2, LAYERS, LENGTH, WIDTH).unbind()
    for t in range(12):
        args = t % LAYERS if graphs > 1 else 1, spell(t), torch.randn(())
        compiled(actual, *args)
        write(expected, *args)
    assert counter.frame_count <= graphs
    assert_same_trees(actual, expected)
    assert bytes_allocated(compiled, actual, *args) < LAYER_BYTES / 10


def test_reads_that_feed_no_later_write_need_the_documented_option():
    def with_statistics(cache, v):
        peaks = []
        for layer in range(LAYERS):
            ti.alias_inplace_update(cache[layer], 3, v)
            peaks.append(cache[layer].amax())
        return torch.stack(peaks)

    args, options = (new_cache(), torch.randn(WIDTH)), {"reorder_for_locality": False}
    assert bytes_of_a_later_call(with_statistics, *args, options=options) < LAYER_BYTES / 10


def test_the_measure_sees_a_copy():
    def copying(cache, v):
        return ti.inplace_update(cache[0], 3, v)

    assert bytes_of_a_later_call(copying, new_cache(), torch.randn(WIDTH)) >= LAYER_BYTES


def test_a_returned_clone_of_a_row_copies_only_that_row():
    def write(cache, v):
        ti.alias_inplace_add(cache[1], 3, v)
        return cache[1, 3].clone()

    assert bytes_of_a_later_call(write, new_cache(), torch.randn(WIDTH)) < LAYER_BYTES / 10
