"""Keeps Inductor from writing unordered loops of its own while `enable` is on.

Each indexed write in its graph becomes an operator that it cannot look into. When the graph runs,
that operator makes PyTorch's own call, which `enable` serves and counts like any other.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_inplace import _inductor, _torch_private
from torch_inplace._fingerprint import fingerprint

aten = torch.ops.aten
_UNSAFE_PUT, _MASKED_PUT = _torch_private.unordered_writes()
_CACHE_KEY = "torch_inplace.enable"
# A namespace of their own, since no saved program names them.
_LIBRARY = torch.library.Library("torch_inplace_enabled", "DEF")
_PARAMETERS = "x, str name, Tensor?[] indices, Tensor values, int dim, str reduce, bool flag"
_ops: Any = torch.ops.torch_inplace_enabled


def _write(
    x: Tensor, name: str, indices: Sequence[Any], values: Tensor, dim: int, reduce: str, flag: bool
) -> None:
    """`flag` is `accumulate` or `include_self`. A masked write's mask is the last of `indices`."""

    def apart(tensor: Any) -> Any:
        # Inductor removes the copies that kept them apart.
        shared = tensor is not None and _torch_private.share_storage(tensor, x)
        return tensor.clone() if shared else tensor

    # Inductor's own loops would convert them.
    values, indices = apart(values).to(x.dtype), [apart(index) for index in indices]
    if name == "index_put":
        aten.index_put_.default(x, indices, values, flag)
    elif name == "masked_index_put":
        x.copy_(_MASKED_PUT(x, indices[-1], indices[:-1], values))
    elif name == "scatter_reduce":
        x.scatter_reduce_(dim, indices[0], values, reduce, include_self=flag)
    elif name == "scatter_add":
        x.scatter_add_(dim, indices[0], values)
    elif reduce:
        x.scatter_(dim, indices[0], values, reduce=reduce)
    else:
        x.scatter_(dim, indices[0], values)


def _written(x: Tensor, *args: Any) -> Tensor:
    _ops.write.default(x, *args)
    return x


def _empty_result(x: Tensor, name: str, *_: Any) -> Tensor:
    return x.new_empty(x.shape) if name.startswith("scatter") else torch.empty_like(x)


def _written_copy(x: Tensor, *args: Any) -> Tensor:
    result = _empty_result(x, *args).copy_(x)
    _write(result, *args)
    return result


def _put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> tuple[Any, ...] | None:
    # One value lands the same in any order, and Inductor turns a mask of it into a `where`.
    if not accumulate and values.meta["val"].dim() == 0:
        return None
    return x, "index_put", indices, values, 0, "", accumulate


def _scatter(name: str) -> Callable[..., tuple[Any, ...]]:
    def translate(
        x: Any, dim: int, index: Any, src: Any, reduce: str = "", include_self: bool = True
    ) -> tuple[Any, ...]:
        return x, name, [index], src, dim, reduce, include_self

    return translate


def _masked_put(x: Any, mask: Any, indices: Any, values: Any) -> tuple[Any, ...]:
    return x, "masked_index_put", [*indices, mask], values, 0, "", True


# Inductor has by now decomposed every other indexed write into these, or leaves it to ATen.
_TRANSLATIONS: dict[Any, Callable[..., tuple[Any, ...] | None]] = {
    aten.index_put.default: _put,
    _UNSAFE_PUT: _put,
    _MASKED_PUT: _masked_put,
    aten.scatter.src: _scatter("scatter"),
    aten.scatter.reduce: _scatter("scatter"),
    aten.scatter_add.default: _scatter("scatter_add"),
    aten.scatter_reduce.two: _scatter("scatter_reduce"),
}


def _replace_writes(module: torch.fx.GraphModule) -> None:
    # The state in which the frame began, which its guard holds too.
    if not _torch_private.is_in_cache_keys(_CACHE_KEY):
        return
    for target, translate in _TRANSLATIONS.items():
        for node in module.graph.find_nodes(op="call_function", target=target):
            if (args := translate(*node.args, **node.kwargs)) is not None:
                with module.graph.inserting_before(node):
                    opaque = module.graph.call_function(_ops.written_copy.default, args)
                opaque.meta.update(node.meta)
                node.replace_all_uses_with(opaque)
                module.graph.erase_node(node)
    module.recompile()


def install(is_on: Callable[[], bool]) -> None:
    def note_state(on: bool) -> None:
        _torch_private.add_to_cache_keys(_CACHE_KEY, fingerprint() if on else None)

    _torch_private.hook_compiler(is_on, note_state, _replace_writes)
    _inductor.write_whole_in_place(
        _ops.written_copy.default, _ops.written_.default, _ops.write.default
    )


_LIBRARY.define(f"write(Tensor(a!) {_PARAMETERS}) -> ()", tags=[torch.Tag.flexible_layout])
_LIBRARY.define(f"written_(Tensor(a!) {_PARAMETERS}) -> Tensor(a!)")
_LIBRARY.define(
    f"written_copy(Tensor {_PARAMETERS}) -> Tensor", tags=[torch.Tag.needs_exact_strides]
)
_LIBRARY.impl("write", _write, "CompositeExplicitAutograd")
_LIBRARY.impl("written_", _written, "CompositeImplicitAutograd")
_LIBRARY.impl("written_copy", _written_copy, "CompositeExplicitAutograd")
torch.library.register_fake(_ops.write.default, lambda *_: None, lib=_LIBRARY)
torch.library.register_fake(_ops.written_copy.default, _empty_result, lib=_LIBRARY)
