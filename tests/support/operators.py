"""Every registered operator, with valid arguments recorded from calls of the functions."""

import functools

import torch
from table import OPS, as_tuple, values
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import torch_inplace as ti

OPERATORS = sorted(
    name for name in torch._C._dispatch_get_all_op_names() if name.startswith("torch_inplace::")
)


def use_every_operator():
    for op in OPS:
        for sample in op.samples():
            if sample.label in ("repeats", "integer", "rows", "three", "(3, 2)", "sources"):
                sample = sample.map(lambda t: t.requires_grad_(t.is_floating_point()))
                total = sum(part.sum() for part in as_tuple(op.pure(sample)(*sample.args)))
                if op.differentiable:
                    total.backward()
    x, v, mask = values((4, 3)), values((2,)), torch.tensor([True, False, True])
    ti.select(mask, x[0], x[1], out=torch.zeros(3))
    ti.empty([2, 3], torch.float32, init=True)
    ti.empty_like(x, init=True)
    ops, column = torch.ops.torch_inplace, ([3, 1], [3], [3], 4)
    for operator in (ops._scatter_view, ops._scatter_view_):
        operator.default(x, *column, v, "add", torch.tensor([2, 2]), None, 0, 0, False, "raise")
    for operator in (ops._select_view, ops._select_view_):
        operator.default(x, *column, mask, None, values((3,)))


@functools.cache
def recorded_calls():
    calls = {}

    def record(mode, function, types, args=(), kwargs=None):
        if isinstance(function, torch._ops.OpOverload) and function.name() not in calls:
            with torch.no_grad():
                copies = tree_map_only(torch.Tensor, torch.clone, (args, kwargs or {}))
            calls[function.name()] = function, *copies
        return function(*args, **(kwargs or {}))

    # The first sees the public operators, and the second the private ones that they consist of.
    public = type("Public", (TorchFunctionMode,), {"__torch_function__": record})
    private = type("Private", (TorchDispatchMode,), {"__torch_dispatch__": record})
    for mode in (public, private):
        with mode():
            use_every_operator()
    return calls
