"""What Inductor is told about a CUDA graph's capture, which needs no GPU to see."""

import pytest
import torch
from torch._inductor.utils import get_first_incompatible_cudagraph_node
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import torch_inplace as ti
from torch_inplace._compiler import enable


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
