"""Under autocast, updates take the destination's dtype, and select and concat promote."""

import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler
from reference import assert_same_bits
from table import OPS, each, values

import torch_inplace as ti

WRITES = [op for op in OPS if op.name.startswith(("tensor_scatter", "inplace", "alias"))]
WRITES = [op for op in WRITES if op.function is not ti.alias_inplace_read]


def autocast(device="cpu"):
    return torch.autocast(device, torch.bfloat16)


@each(WRITES)
@pytest.mark.parametrize(
    ("dtype", "other"), [(torch.float32, torch.bfloat16), (torch.bfloat16, torch.float32)]
)
def test_updates_are_cast_before_the_loop(op, dtype, other, device):
    for sample in op.samples(dtype, device):
        x, index, updates = sample.args
        updates = values(updates.shape, other).to(device)
        expected = op.reference(x, index, updates.to(dtype), **sample.kwargs)
        with pytest.raises(TypeError, match="one dtype"):
            op.function(x, index, updates, **sample.kwargs)
        with autocast(device):
            result = op.function(x, index, updates, **sample.kwargs)
        op.assert_matches(result, expected)
        assert (result is x) == (op.destination is not None)


@each(OPS)
def test_arguments_of_one_dtype_keep_it(op, device):
    sample = op.samples(device=device)[0]
    expected = op.expected(sample)
    with autocast(device):
        op.assert_matches(op(sample), expected)


def test_select_and_concat_promote(device):
    low, high = values((2, 3), torch.bfloat16).to(device), values((2, 3)).to(device)
    cond = torch.tensor([True, False], device=device)
    with autocast(device):
        assert_same_bits(ti.select(cond, low, high), torch.stack([low[0].float(), high[1]]))
        assert_same_bits(ti.concat([low, high]), torch.cat([low.float(), high]))
        assert ti.select(cond, low, 0.1).dtype == torch.bfloat16
        expected = torch.stack([low[0], high[1].bfloat16()])
        assert_same_bits(ti.select(cond, low, high, out=low), expected)
    assert_same_bits(low, expected)


@pytest.mark.parametrize(
    ("dtype", "other"), [(torch.int64, torch.float32), (torch.float32, torch.int64)]
)
def test_integers_are_still_refused(dtype, other):
    x, v = torch.zeros(2, dtype=dtype), torch.ones(2, dtype=other)
    with autocast(), pytest.raises(TypeError, match="one dtype"):
        ti.alias_inplace_add(x, None, v)
    assert not x.any()


def mixed_step(cache, x, weight):
    low = x @ weight
    ti.alias_inplace_update(cache[1], [2, 0], low.detach())
    summed = ti.tensor_scatter_add(x, [[1], [1]], low)
    return summed, ti.select([True, False], low, x), ti.concat([low, x])


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("inside", [False, True], ids=["around", "inside"])
def test_compiled(inside, backend, device):
    def with_autocast(*args):
        with autocast(device):
            return mixed_step(*args)

    def run(step):
        torch.manual_seed(0)
        # Small integers, so that no rounding that the compiler skips can show.
        x, weight = (torch.randint(4, (2, 2), device=device).float() for _ in range(2))
        cache = torch.zeros(2, 3, 2, device=device)
        with torch.autocast(device, torch.bfloat16, enabled=not inside):
            results = step(cache, x.requires_grad_(), weight.requires_grad_())
        return cache, results, torch.autograd.grad(sum(r.sum() for r in results), (x, weight))

    step = with_autocast if inside else mixed_step
    assert_same_trees(run(torch.compile(step, backend=backend, fullgraph=True)), run(step))


def test_under_vmap():
    def step(x):
        low = x.bfloat16()
        return ti.inplace_add(x, 0, low[1]), ti.select([True, False], low, x), ti.concat([low, x])

    batch = values((3, 2, 2))
    with autocast():
        expected = [torch.stack(results) for results in zip(*map(step, batch), strict=True)]
        assert_same_trees(torch.vmap(step)(batch), expected)
    with pytest.raises(TypeError, match="one dtype"):
        torch.vmap(step)(batch)
