"""A read, a product and a reduction become one call in compiled code, with eager mode's results."""

import functools

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_same_trees, static_and_dynamic
from compiling import fresh_compiler as fresh_compiler
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch.testing import assert_close

import torch_inplace as ti
from benchmarks.allocations import allocations

pytestmark = [
    pytest.mark.usefixtures("fresh_compiler"),
    pytest.mark.filterwarnings("ignore:index_reduce"),
]

SOURCES, GROUPS, WIDTH = 23, 19, 32


def graph_only(graphs):
    """Inductor's own passes on the joint graph, whose halves then run as they stand.

    That spares compiling C++, and keeps Inductor's roundings out of a comparison of bits.
    """

    def keep(module, _):
        graphs.append(module)
        return module

    def rewrite_and_keep(module, inputs):
        return keep(compile_fx._recursive_joint_graph_passes(module), inputs)

    def partition(module, inputs, **options):
        module = compile_fx._recursive_joint_graph_passes(module)
        return min_cut_rematerialization_partition(module, inputs, **options)

    def backend(module, inputs):
        return aot_module_simplified(
            module,
            inputs,
            fw_compiler=keep,
            inference_compiler=rewrite_and_keep,
            partition_fn=partition,
            decompositions=select_decomp_table(),
        )

    return backend


def calls_of(graphs, name):
    return sum(name in str(node.target) for each in graphs for node in each.graph.nodes)


def inputs(entries=300, dtype=torch.float32, device="cpu", ties=False):
    x, out = (torch.randn(rows, WIDTH) for rows in (SOURCES, GROUPS))
    if ties:
        x, out = x.round(), out.round()
        x[0, 0] = torch.nan
    # Some rows of each side are never named.
    i, j = (torch.randint(rows - 2, (entries,), device=device) for rows in (GROUPS, SOURCES))
    x, out, w = (each.to(device, dtype) for each in (x, out, torch.randn(entries, WIDTH)))
    return x.requires_grad_(), out.requires_grad_(), w, i, j


def step(function, arguments):
    result = function(*arguments)
    if not result.requires_grad:
        return [result]
    gradient = torch.randn(result.shape, generator=torch.Generator().manual_seed(0)).to(result)
    return result, torch.autograd.grad(result, arguments[:2], gradient, allow_unused=True)


def compare(function, arguments, check=assert_same_trees, **options):
    graphs = []
    with ti.enable(strict=True):
        expected = step(function, arguments)
        compiled = torch.compile(function, fullgraph=True, backend=graph_only(graphs), **options)
        with ti.enable(strict=True) as log:
            check(step(compiled, arguments), expected)
    return log, graphs


def across(index, like):
    return index[:, None].expand(-1, like.shape[1])


def zeros(out):
    return torch.zeros_like(out)


def by_head(x, out, w, i, j):
    messages = x[j].view(-1, 4, 8) * w[:, :4, None]
    return zeros(out).index_add(0, i, messages.flatten(1))


def neighbours(x, out, w, i, j):
    messages = F.embedding(j.view(-1, 3), x) * w[:, 0].view(-1, 3, 1)
    return zeros(out).index_put((i.view(-1, 3),), messages, accumulate=True)


def on_columns(x, out, w, i, j):
    return zeros(out.T.contiguous()).index_add(1, i, x.T.contiguous()[:, j] * w[:, 0])


def in_place(x, out, w, i, j):
    total = out * 2
    total.index_add_(0, i, x[j] * w[:, :1])
    return total


SUMS = {
    "x[j], index_add": lambda x, out, w, i, j: zeros(out).index_add(0, i, x[j]),
    "index_select, scatter_add, by entry": lambda x, out, w, i, j: zeros(out).scatter_add(
        0, across(i, x), w[:, :1] * x.index_select(0, j)
    ),
    "gather, index_put, by element": lambda x, out, w, i, j: zeros(out).index_put(
        (i,), x.gather(0, across(j, x)) * w, accumulate=True
    ),
    "embedding, scatter_reduce, by column": lambda x, out, w, i, j: out.scatter_reduce(
        0, i[:, None].repeat(1, WIDTH), F.embedding(j, x) * w[0], "sum"
    ),
    "by a number": lambda x, out, w, i, j: out.index_add(0, i, -x[j] * 0.3),
    "from the end": lambda x, out, w, i, j: out.index_put(
        (i - GROUPS,), x[j - SOURCES], accumulate=True
    ),
    "a mask for weights": lambda x, out, w, i, j: out.index_add(0, i, x[j] * (w[:, :1] > 0)),
    "ours": lambda x, out, w, i, j: ti.inplace_add(out, i, ti.alias_inplace_read(x, j) * w),
    "ours, dropping": lambda x, out, w, i, j: ti.inplace_add(
        out, i - 3, ti.alias_inplace_read(x, j - 3, mode="drop") * w, mode="drop"
    ),
    "segment_reduce": lambda x, out, w, i, j: ti.segment_reduce(x[j] * w, i, GROUPS),
    "coordinates": lambda x, out, w, i, j: ti.tensor_scatter_add(
        out, i[:, None], ti.gather_nd(x, j[:, None])
    ),
    "alpha, and few entries": lambda x, out, w, i, j: out.index_add(0, i[:9], x[j[:9]], alpha=0.3),
    "take_along_dim": lambda x, out, w, i, j: out.index_add(0, i, x.take_along_dim(j[:, None], 0)),
    "padding": lambda x, out, w, i, j: out.index_add(0, i, F.embedding(j, x, padding_idx=1)),
    "by head": by_head,
    "indices of two axes": neighbours,
    "on columns": on_columns,
    "in place": in_place,
}


@pytest.mark.parametrize("name", SUMS)
def test_both_passes_of_a_sum_are_fused(name, device):
    log, graphs = compare(SUMS[name], inputs(device=device))
    assert log.fused == 2 and sum(log.taken.values()) == calls_of(graphs, "fused_")


@pytest.mark.parametrize("name", ["x[j], index_add", "by head", "indices of two axes", "in place"])
def test_one_dynamic_graph_serves_other_sizes(name, device):
    graphs = []
    compiled = torch.compile(SUMS[name], fullgraph=True, dynamic=True, backend=graph_only(graphs))
    with ti.enable() as log:
        # The last are too many to be listed at once.
        for entries in (300, 9, 50_001):
            arguments = inputs(entries, device=device)
            assert_same_trees(step(compiled, arguments), step(SUMS[name], arguments))
    assert log.fused == 6 and len(graphs) == 2 and not log.passed_on


@pytest.mark.parametrize("entries", [300, 40_000])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["gather, index_put, by element", "in place", "by a number"])
def test_a_product_is_rounded_as_in_the_graph(name, dtype, entries, device):
    log, _ = compare(SUMS[name], inputs(entries, dtype, device))
    assert log.fused == 2


@pytest.mark.parametrize("entries", [300, 40_000])
def test_under_autocast(entries, device):
    def layer(x, out, w, i, j):
        with torch.autocast(x.device.type, torch.bfloat16):
            messages = (x @ w[:WIDTH])[j] * w[:, :1]
            return zeros(out).scatter_add(0, across(i, x), messages)

    log, _ = compare(layer, inputs(entries, device=device))
    assert log.fused == 2


@pytest.mark.parametrize("entries", [300, 40_000])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["mean", "amax", "amin"])
def test_other_reductions_into_any_destination(reduce, include_self, entries, device):
    def layer(x, out, w, i, j):
        return out.scatter_reduce(0, across(i, x), x[j], reduce, include_self=include_self)

    arguments = inputs(entries, device=device, ties=reduce != "mean")
    log, _ = compare(layer, arguments)
    assert log.fused == (2 if reduce == "mean" else 4)
    with torch.no_grad():
        log, _ = compare(layer, arguments)
    assert log.fused == 1


def max_by_head(x, out, w, i, j):
    messages = x.view(-1, 4, 8)[j].view(-1, 2, 16)
    return out.view(-1, 2, 16).scatter_reduce(
        0, i[:, None, None].expand_as(messages), messages, "amax"
    )


def segment_max(x, out, w, i, j):
    return ti.segment_reduce(x[j], i, GROUPS, "max")


@pytest.mark.parametrize(("layer", "calls"), [(max_by_head, 4), (segment_max, 3)])
def test_other_spellings_of_a_max(layer, calls, device):
    log, _ = compare(layer, inputs(device=device, ties=True))
    assert log.fused == calls


def test_a_lone_weight_is_not_rounded_to_16_bits():
    def layer(x, out, w, i, j):
        return out.index_add(0, i, x[j] * (i[0] * 0 + 257))

    compare(layer, inputs(dtype=torch.bfloat16))


@static_and_dynamic
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_max_lists_no_messages_in_either_pass(dynamic, dtype):
    def layer(x, out, w, i, j):
        return zeros(out).scatter_reduce_(0, across(i, x), x[j], "amax", include_self=False)

    arguments = inputs(40_000, dtype, ties=True)
    log, graphs = compare(layer, arguments, dynamic=dynamic)
    assert log.fused == 4
    with ti.enable():
        compiled = torch.compile(layer, dynamic=dynamic, backend=graph_only(graphs))
        step(compiled, arguments)
        assert allocations(lambda: step(compiled, arguments)).peak < arguments[2].nbytes * 1.5


NEAR_MISSES = {
    "two weights": lambda x, w, i, j: x[j] * w * w[:, :1],
    "a long chain": lambda x, w, i, j: functools.reduce(lambda m, _: m * m, range(40), x[j].tanh()),
    "a sum": lambda x, w, i, j: x[j] + w,
    "a quotient": lambda x, w, i, j: x[j] / w,
    "a function of the product": lambda x, w, i, j: (x[j] * w).relu(),
    "rounded twice": lambda x, w, i, j: (x[j] * w).bfloat16().float(),
    "rows in another order": lambda x, w, i, j: x[j].flip(0),
    "columns for rows": lambda x, w, i, j: x[j].T.reshape(-1, WIDTH),
    "one column for all": lambda x, w, i, j: x[:, :1][j] * w,
    "two indices": lambda x, w, i, j: x[j[:, None], i[:WIDTH] % WIDTH],
    "an index for each element": lambda x, w, i, j: x.gather(0, (w * 100).long() % SOURCES),
    "a row of indices for all": lambda x, w, i, j: x.gather(0, j[:WIDTH].expand_as(w)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_left_and_explained(name, device):
    if name == "rounded twice" and torch.__version__ < "2.12":
        pytest.skip("this Inductor itself removes such a pair of casts")

    def layer(x, out, w, i, j):
        return out.index_add(0, i, NEAR_MISSES[name](x, w, i, j))

    with torch.no_grad():
        log, _ = compare(layer, inputs(5000, device=device))
    assert log.fused == 0
    assert "not fused: 1 large, since for each its updates are not rows that were read" in str(log)


def test_the_log_gives_each_large_writes_own_reason():
    def writes(x, out, w, i, j):
        out = out.index_copy(0, i, w).index_add(0, i[:9], w[:9])
        return out.scatter_add(0, (w * 100).long() % GROUPS, w).index_add(0, i, x[j])

    with torch.no_grad():
        log, _ = compare(writes, inputs(5000))
    assert [line for line in str(log).splitlines() if "fused" in line] == [
        "fused: 1 of those",
        "not fused: 1 large, since for each it is not a sum, mean, min or max",
        "not fused: 1 large, since for each its index and its updates do not list whole rows",
    ]


def test_messages_that_have_another_user(device):
    def layer(x, out, w, i, j):
        messages = x[j] * w
        return torch.cat([out.index_add(0, i, messages), messages])

    log, _ = compare(layer, inputs(device=device))
    assert log.fused == 1


@static_and_dynamic
def test_each_index_is_grouped_once_for_all_layers_and_both_passes(dynamic, device):
    def layers(x, out, w, i, j):
        edges = torch.stack([i, j])
        for _ in range(3):
            x = zeros(x).scatter_add(0, across(edges[0], x), x[edges[1]] * w[:, :1])
        return x

    log, graphs = compare(layers, inputs(device=device), dynamic=dynamic)
    assert log.fused == 6 and calls_of(graphs, "enabled.group") == 2


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize(
    ("side", "bad"), [("i", -1), ("i", SOURCES), ("j", -SOURCES - 1), ("j", SOURCES)]
)
def test_a_bad_index_raises_and_nothing_is_written(side, bad, layers):
    def write(x, out, i, j):
        for _ in range(layers):
            out.index_add_(0, i, x[j])

    x, _, _, i, j = (each.detach() for each in inputs(40_000))
    out = x.clone()
    {"i": i, "j": j}[side][-1] = bad
    with ti.enable(), pytest.raises(IndexError, match=f"index {bad} at position 39999"):
        torch.compile(write, backend=graph_only([]))(x, out, i, j)
    assert_same_trees(out, x)


@pytest.mark.compiles_slowly
def test_inductor_keeps_no_messages_and_writes_in_place():
    def layer(x, out, w, i, j):
        return zeros(out).index_add(0, i, x[j] * w[:, :1].contiguous())

    def update(table, rows, i, j):
        table.index_add_(0, i, rows[j] * 2)

    arguments = inputs(50_000)
    x, _, w, i, j = (each.detach() for each in arguments)
    table = torch.randn(100_000, WIDTH)
    with ti.enable() as log:
        compiled = torch.compile(layer)
        assert_same_trees(step(compiled, arguments), step(layer, arguments))
        assert allocations(lambda: step(compiled, arguments)).peak < w.nbytes / 3
        expected = table.index_add(0, i[:99], x[j[:99]] * 2)
        compiled = torch.compile(update)
        compiled(table, x, i[:99], j[:99])
        assert_same_trees(table, expected)
        assert allocations(lambda: compiled(table, x, i[:99], j[:99])).peak < table.nbytes / 100
    assert log.fused == 6


def test_the_gradient_of_weights(device):
    def layer(x, w, _, i, j):
        return zeros(x).index_add(0, i, x[j] * w)

    x, _, w, i, j = inputs(device=device)
    log, _ = compare(layer, (x, w[:, :1].clone().requires_grad_(), None, i, j), assert_close)
    assert log.fused == 2
