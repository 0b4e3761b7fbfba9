"""Sizes at which a 32-bit offset, a rounded count or a recursion would show."""

import pytest
import torch
from isolation import isolated

import torch_inplace as ti


@pytest.mark.parametrize("count", [3, 5000], ids=["few", "many"])
@pytest.mark.parametrize("width", [3, 1024])
def test_the_far_end_of_more_than_2_to_the_32_elements(width, count, device):
    # Pages that are never touched take no memory.
    rows = 2**32 // width + 10_000
    x = torch.empty(rows, width, dtype=torch.uint8, device=device)
    start = torch.randint(256, (10_000, width), dtype=torch.uint8, device=device)
    x[-10_000:] = start
    i = torch.randint(10_000, (count,), dtype=torch.int32, device=device)
    v = torch.randint(256, (count, width), dtype=torch.uint8, device=device)
    far = i + (rows - 10_000)

    ti.alias_inplace_add(x, far, v)
    expected = start.index_add(0, i, v)
    assert torch.equal(x[-10_000:], expected)
    assert torch.equal(ti.alias_inplace_read(x, far), expected[i])

    coordinates = torch.stack([far, torch.full_like(far, width - 1)], dim=1)
    ti.tensor_scatter_update_(x, coordinates, 7)
    expected[i, -1] = 7
    assert torch.equal(x[-10_000:], expected)
    assert ti.gather_nd(x, coordinates).eq(7).all()


@pytest.mark.parametrize("threads", [1, 20])
def test_ten_million_updates_of_one_element(threads, set_threads, device):
    set_threads(threads)
    updates = torch.rand(10_000_000)
    in_order = torch.tensor(updates.numpy().cumsum()[-1])
    assert in_order != updates.sum(), "the order of this sum should matter"
    i = torch.ones(len(updates), dtype=torch.int64, device=device)
    for write, dtype, v, expected in [
        (ti.alias_inplace_add, torch.float32, updates, in_order),
        (ti.alias_inplace_update, torch.float32, updates, updates[-1]),
        (ti.alias_inplace_add, torch.int32, torch.tensor(1), torch.tensor(len(updates))),
        (ti.alias_inplace_add, torch.bfloat16, torch.tensor(1), torch.tensor(len(updates))),
    ]:
        x = write(torch.zeros(3, dtype=dtype, device=device), i, v.to(device, dtype))
        assert x.tolist() == [0, expected.to(dtype).item(), 0]


@isolated
def test_a_graph_of_100000_writes_is_differentiated_and_freed():
    def build():
        x = torch.zeros(100_000, 2)
        for t in range(len(x)):
            ti.alias_inplace_update(x, t, weight)
        return x

    weight = torch.ones(2, requires_grad=True)
    build().sum().backward()
    assert weight.grad.tolist() == [100_000, 100_000]
    # Freed without a backward pass, each node is the last owner of the one before it.
    freed = []
    x = build()
    x.grad_fn.metadata["probe"] = type("Probe", (), {"__del__": lambda _: freed.append(True)})()
    del x
    assert freed
