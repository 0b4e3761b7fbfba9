"""What Inductor is told about a CUDA graph's capture, which needs no GPU to see."""

import pytest
import torch
from torch._inductor.utils import get_first_incompatible_cudagraph_node
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import torch_inplace as ti
from torch_inplace._compiler import enable

aten = torch.ops.aten


def rewritten(indices_of, accumulate):
    def write(x, v, *indices):
        return torch.ops.aten.index_put.default(x, list(indices), v, accumulate)

    with ti.enable(), FakeTensorMode():
        x, v = torch.empty(4, 3, device="cuda"), torch.empty(1, 3, device="cuda")
        module = make_fx(write, tracing_mode="fake")(x, v, *indices_of())
        enable._replace_writes(module)
    (node,) = [each for each in module.graph.nodes if "index_put" in str(each.target)]
    assert node.target.namespace == "torch_inplace_enabled"
    return module, node


@pytest.mark.parametrize("accumulate", [False, True])
def test_an_index_on_the_host_is_copied_in_the_graph(accumulate):
    _, write = rewritten(lambda: [torch.empty(2, dtype=torch.int64)], accumulate)
    (index,) = write.args[1]
    assert index.meta["val"].is_cuda and index.args[0].op == "placeholder"


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64], ids=str)
def test_only_a_mask_keeps_a_write_from_being_captured(dtype):
    module, write = rewritten(lambda: [torch.empty(4, dtype=dtype, device="cuda")], True)
    assert get_first_incompatible_cudagraph_node(module) is (write if dtype == torch.bool else None)


def targets(function, *kinds):
    with ti.enable(), FakeTensorMode():
        arguments = [torch.empty(shape, dtype=dtype, device="cuda") for shape, dtype in kinds]
        module = make_fx(function, tracing_mode="fake")(*arguments)
        enable._replace_writes(module)
    return [str(node.target) for node in module.graph.nodes if node.op == "call_function"]


def test_layers_are_fused_and_share_a_grouping_however_narrow():
    def layers(x, i, j, w):
        for _ in range(2):
            messages = aten.mul.Tensor(aten.index.Tensor(x, [j]), w)
            zeros = aten.full.default([5, 2], 0, dtype=x.dtype, device=x.device)
            x = aten.index_add.default(zeros, 0, i, messages)
        return x

    index = (90,), torch.int64
    found = targets(layers, ((5, 2), torch.float32), index, index, ((90, 1), torch.float32))
    assert [name.split(".")[1] for name in found if "getitem" not in name] == [
        "group",
        "fused_reduce",
        "fused_reduce",
    ]


@pytest.mark.parametrize(
    ("entries", "dtype", "accumulate", "is_left"),
    [
        (1, torch.float32, False, True),
        (9, torch.int64, True, True),
        (9, torch.int64, False, False),
        (9, torch.float32, True, False),
    ],
)
def test_inductor_keeps_the_writes_that_need_no_order(entries, dtype, accumulate, is_left):
    def write(x, i, v):
        return aten.index_put.default(x, [i], v, accumulate)

    found = targets(write, ((5, 2), dtype), ((entries,), torch.int64), ((entries, 2), dtype))
    assert found == [f"{'aten' if is_left else 'torch_inplace_enabled'}.index_put.default"]
