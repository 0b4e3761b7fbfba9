"""`python -m torch_inplace --self-test`: each kind of call beside the plain loop, on one device."""

import functools
import itertools
import operator
import platform
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

import torch_inplace as ti
from torch_inplace import functional

_Function = Callable[..., Tensor]

# Entries, rows and columns. They reach the kernels for few entries, for a sort in one block, and
# for a whole sort, with narrow and wide slices.
_SIZES = [(9, 5, 3), (700, 40, 1), (1500, 6000, 8), (5000, 300, 32)]
_COMBINE: dict[str, Any] = {
    "update": lambda _, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "min": torch.minimum,
    "max": torch.maximum,
}


class _Kind(NamedTuple):
    """Both functions take a table, a vector of its rows, and a slice for each of those."""

    name: str
    ours: _Function
    loop: _Function
    dtypes: tuple[torch.dtype, ...] = (torch.float32,)
    is_exact: bool = True


def _write_loop(
    name: str, x: Tensor, index: Tensor, v: Tensor, includes_self: bool = True
) -> Tensor:
    wide = torch.float32 if x.dtype.itemsize == 2 else x.dtype
    rows, reached = list(x.to(wide)), set()
    for row, update in zip(index.tolist(), v.to(wide), strict=True):
        is_first = not includes_self and row not in reached
        rows[row] = update if is_first else _COMBINE[name](rows[row], update)
        reached.add(row)
    return torch.stack(rows).to(x.dtype)


def _read_loop(x: Tensor, index: Tensor, _: Tensor) -> Tensor:
    rows = list(x)
    return torch.stack([rows[row] for row in index.tolist()])


def _weighted_loop(x: Tensor, index: Tensor, v: Tensor) -> Tensor:
    messages = _read_loop(x, index.flip(0), v) * v[:, :1]
    return _write_loop("add", torch.zeros_like(x), index, messages)


def _softmax_loop(_: Tensor, index: Tensor, v: Tensor) -> Tensor:
    result = torch.zeros_like(v)
    for row in index.unique():
        result[index == row] = v[index == row].softmax(0)
    return result


def _by_element(x: Tensor, index: Tensor, v: Tensor) -> Tensor:
    return functional.scatter_add(x.T, 1, index.repeat(v.shape[1], 1), v.T).T


def _under_enable(x: Tensor, index: Tensor, v: Tensor) -> Tensor:
    with ti.enable(strict=True):
        return x.index_put((index,), v, accumulate=True)


def _in_each_mode(x: Tensor, index: Tensor, v: Tensor) -> Tensor:
    x = ti.inplace_add(x, torch.where(index == 1, len(x), index), v, mode="drop")
    x = ti.inplace_update(x, index + len(x), v, mode="wrap") + x
    return ti.inplace_add(x, index, v, mode="assert")


def _in_each_mode_loop(x: Tensor, index: Tensor, v: Tensor) -> Tensor:
    x = _write_loop("add", x, index[index != 1], v[index != 1])
    return _write_loop("add", _write_loop("update", x, index, v) + x, index, v)


def _kinds() -> Iterator[_Kind]:
    floats, add = (torch.float32, torch.bfloat16), functools.partial(_write_loop, "add")
    dtypes = {
        "update": (torch.float32, torch.int32),
        "add": (*floats, torch.int32),
        "mul": floats,
        "div": (torch.float32,),
        "min": (torch.float16, torch.int64),
        "max": floats,
    }
    for name in _COMBINE:
        write = getattr(ti, f"tensor_scatter_{name}_")
        yield _Kind(
            name,
            lambda x, index, v, write=write: write(x.clone(), index[:, None], v),
            functools.partial(_write_loop, name),
            dtypes[name],
        )
    yield _Kind("drop, wrap, assert", _in_each_mode, _in_each_mode_loop)
    yield _Kind("read", lambda x, index, _: ti.alias_inplace_read(x, index), _read_loop)
    yield _Kind("add by element", _by_element, add)
    yield _Kind(
        "add by Groups", lambda x, i, v: ti.inplace_add(x, ti.Groups(i, len(x)), v), add, floats
    )
    yield _Kind(
        "max without self",
        lambda x, i, v: functional.index_reduce_(x.clone(), 0, i, v, "amax", include_self=False),
        functools.partial(_write_loop, "max", includes_self=False),
    )
    yield _Kind(
        "weighted sum",
        lambda x, i, v: ti.segment_reduce(x, i, len(x), source=i.flip(0), weights=v[:, 0]),
        _weighted_loop,
    )
    yield _Kind(
        "softmax", lambda x, i, v: ti.segment_softmax(v, i, len(x)), _softmax_loop, is_exact=False
    )
    yield _Kind(
        "select and concat",
        lambda x, i, v: ti.concat([x, ti.select(i > 1, v, -v)]),
        lambda x, i, v: torch.cat([x, torch.where(i[:, None] > 1, v, -v)]),
    )
    yield _Kind("enable", _under_enable, add, floats)


def _inputs(size: tuple[int, int, int], dtype: torch.dtype, seed: int) -> list[Tensor]:
    """A third of the entries name one row. No two values of a float32 tensor tie."""
    entries, rows, columns = size
    generator = torch.Generator().manual_seed(seed)
    index = torch.randint(rows, (entries,), generator=generator)
    index[::3] = 1
    count = (rows + entries) * columns
    ranks = torch.randperm(count, generator=generator).view(-1, columns)
    values = 0.9 + 0.2 * ranks / count if dtype.is_floating_point else ranks - count // 2
    return [values[:rows].to(dtype), index, values[rows:].to(dtype)]


def _results(function: _Function, inputs: list[Tensor], device: Any) -> list[Tensor]:
    """The result, and for float32 the gradients."""
    x, index, v = (each.to(device, copy=True) for each in inputs)
    if x.dtype != torch.float32:
        return [function(x, index, v).cpu()]
    result = function(x.requires_grad_(), index, v.requires_grad_())
    weights = torch.linspace(-1, 2, result.numel()).view(result.shape).to(device)
    gradients = torch.autograd.grad(result, (x, v), weights, materialize_grads=True)
    return [each.detach().cpu() for each in (result, *gradients)]


def _fault_of(kind: _Kind, device: torch.device) -> str | None:
    for seed, (size, dtype) in enumerate(itertools.product(_SIZES, kind.dtypes)):
        inputs, case = _inputs(size, dtype, seed), f"{dtype}, {size[0]} entries"
        try:
            found = _results(kind.ours, inputs, device)
        except Exception as error:  # A report is of most use when it is whole.
            return f"{case}: {error!r}"
        for at, (a, b) in enumerate(zip(found, _results(kind.loop, inputs, "cpu"), strict=True)):
            # Autograd sums the loop's gradients in an order of its own.
            if not (
                torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8))
                if kind.is_exact and at == 0
                else torch.allclose(a, b, rtol=1e-3, atol=1e-5 * b.abs().max().item() + 1e-6)
            ):
                return f"{case}: a wrong {'gradient' if at else 'result'}"
    return None


def _milliseconds(call: Callable[[], Tensor]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        call().flatten()[0].item()  # which waits for the device
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def _print_times(device: torch.device) -> None:
    x, index, v = (each.to(device) for each in _inputs((100_000, 20_000, 64), torch.float32, 0))
    index = torch.randint(len(x), index.shape).to(device)
    calls: dict[str, tuple[Any, Any]] = {
        "index_add_": ((x, 0, index, v), Tensor.index_add_),
        "index_copy_": ((x, 0, index, v), Tensor.index_copy_),
        "index_select": ((x, 0, index), Tensor.index_select),
    }
    for name, (args, theirs) in calls.items():
        functions = getattr(functional, name), theirs
        ours, stock = (_milliseconds(functools.partial(each, *args)) for each in functions)
        print(f"{name:<20}{ours:.2f} ms, and PyTorch's {stock:.2f} ms")


def _name_of(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{platform.machine()}, {torch.get_num_threads()} threads"
    return str(getattr(torch.get_device_module(device), "get_device_name", str)(device))


def run(device: torch.device) -> bool:
    """Prints a report, and returns whether all was well."""
    print(ti.build_info())
    print(f"torch {torch.__version__}, on {device} ({_name_of(device)})")
    if device.type != "cpu" and not (
        device.type == "cuda" and ti.build_info()["cuda_architectures"]
    ):
        print("This build has no kernels for that device, so the portable back end serves it.")
    faults = 0
    for kind in _kinds():
        fault = _fault_of(kind, device)
        faults += fault is not None
        print(f"{kind.name:<20}{f'FAILED for {fault}' if fault else 'ok'}", flush=True)
    if not faults:
        _print_times(device)
    print(f"FAILED: {faults} kinds differ from the plain loop" if faults else "PASSED")
    return not faults
