"""A read changes nothing about its source, and its backward step costs only its own rows."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from isolation import isolated
from reference import assert_same_bits
from table import values
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import torch_inplace as ti
from benchmarks.allocations import allocations


def by_coordinates(x, rows):
    return ti.gather_nd(x, torch.as_tensor(rows)[..., None])


def stock(x, rows):
    return x[rows].clone()


each_read = pytest.mark.parametrize("read", [ti.alias_inplace_read, by_coordinates])
SOURCES = {"computed": lambda w: w * 2, "leaf": lambda w: w, "view": lambda w: (w * 2)[1:]}
each_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def whole_numbers(*shape):
    """Sums of these are exact in any order."""
    return torch.randint(-4, 5, shape, dtype=torch.float64)


def uses(read, x):
    return (10 * x).sum() + read(x, [1, 1, 3]).square().sum() + x.square().sum() + read(x, 1).prod()


# Each scenario returns tensors that must come out as they do with stock PyTorch.


def gradient_of_the_source(read, x):
    return torch.autograd.grad(uses(read, x), x)


def hooks_and_retain_grad(read, x):
    seen = []
    x.register_hook(seen.append)
    loss = uses(read, x)
    x.retain_grad()
    x.register_hook(lambda gradient: seen.append(gradient) or 3 * gradient)
    (loss + uses(read, x)).backward()
    return [*seen, x.grad]


def hooks_on_the_rows(read, x):
    rows, seen = read(x, [2, 2]), []
    rows.retain_grad()
    rows.register_hook(lambda gradient: seen.append(gradient) or 2 * gradient)
    (rows.square().sum() + uses(read, x)).backward()
    return [*seen, rows.grad]


def checkpointing(read, x):
    x.retain_grad()
    for reentrant in (False, True):
        inside = checkpoint(uses, read, x, use_reentrant=reentrant)
        (read(x, 0).sum() + inside + read(x, 2).sum()).backward(retain_graph=True)
    return [x.grad]


def a_pass_inside_a_pass(read, x):
    first, second, inner = read(x, 0), read(x, 1), []
    first.register_hook(
        lambda _: inner.extend(torch.autograd.grad(second, x, 5 * x[0], retain_graph=True))
    )
    (first.sum() + second.sum()).backward(retain_graph=True)
    return inner


def passes_over_some_reads(read, x):
    rows = [read(x, [row, 1]).square().sum() for row in range(3)]
    rows[1].backward(retain_graph=True)
    (rows[0] + rows[1]).backward(retain_graph=True)
    return torch.autograd.grad(rows[2] + read(x, 4).sum(), x)


def passes_for_some_inputs(read, x):
    other, rows = whole_numbers(2).requires_grad_(), read(x, 1)
    loss = (rows * other).sum() + uses(read, x)
    for inputs in ([other], [rows], [x], [x, rows]):
        loss.backward(inputs=inputs, retain_graph=True)
    return [other.grad, rows.grad, x.grad, *torch.autograd.grad(loss, [rows, x])]


def second_derivatives(read, x):
    (first,) = torch.autograd.grad(uses(read, x), x, create_graph=True)
    uses(read, first).backward()
    return [first]


def batched_gradients(read, x):
    rows = read(x, 1) * read(x, 2)
    return torch.autograd.grad(rows, x, whole_numbers(3, 2), is_grads_batched=True)


def more_rows_than_the_source_has(read, x):
    torch.stack([read(x, torch.randint(5, (3,))) for _ in range(20)]).square().sum().backward()
    return []


def anomaly_mode(read, x):
    with torch.autograd.set_detect_anomaly(True):
        uses(read, x).backward()
    return []


def writes_between_reads(read, x):
    if x.is_leaf:
        x = x.clone()
    seen, loss = [], 0
    for row in range(3):
        loss = loss + read(x, [row, 3]).square().sum() + x.sum()
        if x._base is None:
            x.register_hook(seen.append)
        ti.alias_inplace_add(x, row + 1, read(x, row))
        x[4] += read(x, 2)
    (loss + x.square().sum()).backward()
    return seen


@each_read
@each_source
@pytest.mark.parametrize(
    "scenario",
    [
        gradient_of_the_source,
        hooks_and_retain_grad,
        hooks_on_the_rows,
        checkpointing,
        a_pass_inside_a_pass,
        passes_over_some_reads,
        passes_for_some_inputs,
        second_derivatives,
        batched_gradients,
        more_rows_than_the_source_has,
        anomaly_mode,
        writes_between_reads,
    ],
)
def test_gradients_are_those_of_indexing(scenario, source, read, device):
    def outcome(read):
        torch.manual_seed(0)
        with torch.device(device):
            w = whole_numbers(9, 2).requires_grad_()
            return [*scenario(read, source(w)), w.grad]

    torch.testing.assert_close(outcome(read), outcome(stock), rtol=0, atol=0)


@each_read
@each_source
def test_a_read_changes_nothing(source, read):
    x = source(values((4, 2)).requires_grad_())
    before, version, node = x.detach().clone(), x._version, x.grad_fn
    read(x, [1, 1])
    assert x.grad_fn is node
    assert x._version == version
    assert_same_bits(x, before)


@each_read
def test_gradcheck_of_many_reads(read):
    def reads(x):
        return read(x, [1, 1]) * read(x, [0, 1]) * read(x, 5) + x[:2]

    x = values((8, 2), torch.complex128).requires_grad_()
    assert gradcheck(reads, x, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(reads, x, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_the_gradient_of_one_element_has_the_usual_strides(shape):
    x = torch.ones(shape, requires_grad=True)
    assert torch.autograd.grad(ti.alias_inplace_read(x, 0).sum(), x)[0].stride() == x.stride()


def test_a_leaf_keeps_its_gradient_dtype_and_may_get_new_data():
    w = torch.ones(4, 2, dtype=torch.bfloat16, requires_grad=True)
    w.grad_dtype = torch.float32
    kept = [ti.alias_inplace_read(w, [1] * count) for count in (1, 5, 1)]
    torch.cat(kept).sum().backward(retain_graph=True)
    assert_same_bits(w.grad, torch.tensor([[0.0, 0], [7, 7], [0, 0], [0, 0]]))
    w.grad, w.data = None, w.data.half()
    ti.alias_inplace_read(w, 0).sum().backward()
    assert w.grad[:, 0].tolist() == [1, 0, 0, 0]


def test_a_traced_backward_pass_records_every_read():
    def gradient(x):
        return torch.autograd.grad(uses(ti.alias_inplace_read, x), x)[0]

    first, second = (whole_numbers(9, 2).requires_grad_() for _ in range(2))
    expected = torch.autograd.grad(uses(stock, second), second)[0]
    assert_same_bits(make_fx(gradient)(first)(second), expected)
    assert_same_bits(torch.func.grad(lambda x: uses(by_coordinates, x))(second), expected)


def test_a_node_may_be_called_outside_a_backward_pass():
    rows = ti.alias_inplace_read(torch.ones(3, requires_grad=True), [1])
    assert rows.grad_fn(torch.tensor([5.0])).tolist() == [0, 5, 0]


def test_the_bits_do_not_depend_on_earlier_graphs():
    w, rows = values((50, 8)).requires_grad_(), torch.randint(4, (6, 3))

    def loss():
        return sum(w.sin().sum() + ti.alias_inplace_read(w, i).tan().sum() for i in rows)

    expected = torch.autograd.grad(loss(), w)[0]
    earlier = loss()
    assert_same_bits(torch.autograd.grad(loss(), w)[0], expected)
    assert_same_bits(torch.autograd.grad(earlier, w)[0], expected)


def test_a_failed_backward_pass_leaves_nothing_behind():
    w = torch.ones(9, 2, requires_grad=True)
    first, second = ti.alias_inplace_read(w, 0), ti.alias_inplace_read(w, 1)
    loss, left = first.sum() + (second * 2).sum(), []
    second.register_hook(lambda gradient: left.append(weakref.ref(gradient.untyped_storage())))
    failing = first.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss.backward(retain_graph=True)
    gc.collect()
    assert left[0]() is None
    failing.remove()
    loss.backward()
    assert w.grad[:3, 0].tolist() == [1, 2, 0]


@each_read
@each_source
@pytest.mark.parametrize("create_graph", [False, True])
def test_many_reads_make_one_gradient(create_graph, source, read):
    x = source(torch.ones(1001, 64, requires_grad=True))
    loss = torch.stack([read(x, [row, 7]) for row in range(100)]).square().sum()
    total = allocations(lambda: torch.autograd.grad(loss, x, create_graph=create_graph)).total
    assert total < 3 * x.nbytes


@pytest.mark.parametrize("beside", [0, 2000], ids=["alone", "in a larger tensor"])
def test_few_gradients_of_reads_are_alive_at_once(beside):
    x, rows = torch.ones(1000, 64, requires_grad=True), torch.arange(20 if beside else 400)
    padding = torch.ones(beside, 64)
    loss = sum((torch.cat([ti.alias_inplace_read(x, rows), padding]) * 2).sum() for _ in range(40))
    assert allocations(loss.backward).peak < 5 * x.nbytes


def nodes_behind(node):
    return 1 + sum(nodes_behind(next_node) for next_node, _ in node.next_functions if next_node)


@each_read
def test_a_backward_pass_after_each_read_meets_no_earlier_read(read):
    w = torch.ones(100, 4, requires_grad=True)
    x, kept = w + 1, []
    for row in range(100):
        kept.append(read(x, [row]))
        kept[-1].sum().backward(retain_graph=True)
    assert nodes_behind(kept[-1].grad_fn) == nodes_behind(kept[0].grad_fn)
    assert w.grad.eq(1).all()
    source = weakref.ref(w)
    del w, x, kept
    assert source() is None


def test_backward_passes_may_overlap():
    x = torch.ones(50, 2, requires_grad=True) + 1
    first, second = ti.alias_inplace_read(x, 0), ti.alias_inplace_read(x, 1)
    # Every pass has been through the second read before any goes on.
    barrier = threading.Barrier(3, timeout=60)
    first.register_hook(lambda gradient: (barrier.wait(), gradient)[1])
    loss = first.sum() + second.sum()

    def gradient(scale):
        return torch.autograd.grad(loss * scale, x, retain_graph=True)[0][:3, 0].tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(gradient, [1, 2, 3])) == [[1, 1, 0], [2, 2, 0], [3, 3, 0]]


@isolated
def test_threads_may_read_one_tensor():
    w = torch.zeros(64, 2, requires_grad=True)
    x = w + 1

    def work(row):
        for _ in range(500):
            ti.alias_inplace_read(x, row)
            assert torch.autograd.grad(by_coordinates(x, [row]).sum(), w)[0][row, 0] == 1
        return torch.stack([ti.alias_inplace_read(x, row) for _ in range(500)]).sum()

    with ThreadPoolExecutor(4) as pool:
        sum(pool.map(work, range(4))).backward()
    assert w.grad[:5, 0].tolist() == [500, 500, 500, 500, 0]


@isolated
def test_a_long_loop_is_freed_without_recursion():
    def loop(backward):
        w = torch.ones(8, requires_grad=True)
        buffer = w.clone()
        for t in range(10_000):
            ti.alias_inplace_update(buffer, (t + 1) % 8, ti.alias_inplace_read(buffer, t % 8))
        if backward:
            buffer.sum().backward(retain_graph=True)
            assert w.grad.tolist() == [8] + [0] * 7

    threading.stack_size(256 << 10)
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(loop, [False, True]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_reads_on_several_streams():
    x = torch.ones(64, 1 << 16, device="cuda", requires_grad=True) * 1
    streams, sums = [torch.cuda.Stream() for _ in range(3)], []
    for scale, stream in enumerate(streams, 1):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            sums += [(ti.alias_inplace_read(x, row) * scale).sum() for row in range(4)]
        torch.cuda.current_stream().wait_stream(stream)
    assert torch.autograd.grad(sum(sums), x)[0][:4].eq(6).all()


def test_a_hook_may_reuse_one_buffer_for_the_gradients_of_several_reads():
    x, buffer = torch.ones(100, requires_grad=True), torch.zeros(1)
    reads = [ti.alias_inplace_read(x, [row]) for row in range(3)]
    for row, read in enumerate(reads):
        read.register_hook(lambda gradient, row=row: buffer.copy_(gradient + row))
    torch.cat(reads).sum().backward()
    assert x.grad[:3].tolist() == [1, 2, 3]
