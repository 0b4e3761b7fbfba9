"""Every registered operator, with valid arguments recorded from calls of the functions."""

import functools

import torch
from table import OPS, as_tuple, values
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import torch_inplace as ti
from torch_inplace import functional, torch_scatter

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
    rows, index, table = torch.tensor([1, 1]), torch.tensor([[2, 0]]), values((4, 3))
    functional.index_select(table, 0, rows)
    functional.take_along_dim(table, index.T, 0)
    functional.embedding(index, table)
    functional.embedding_bag(rows, table, torch.tensor([0, 1]), mode="sum", per_sample_weights=v)
    for name, *args in [
        ("index_add", 0, rows, values((2, 3))),
        ("index_copy", 0, rows, values((2, 3))),
        ("index_reduce", 0, rows, values((2, 3)), "amax"),
        ("index_put", (None, rows), values((2,))),
        ("scatter", 1, index, values((1, 2))),
        ("scatter", 1, index, 2.5),
        ("scatter_reduce", 1, index, values((1, 2)), "sum"),
    ]:
        for end in ("", "_"):
            getattr(functional, name + end)(table, *args)
    for out in (None, table):
        torch_scatter.scatter_max(values((2, 3)), rows, 0, out)
    torch.ops.torch_inplace._upload.default(rows, table)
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
