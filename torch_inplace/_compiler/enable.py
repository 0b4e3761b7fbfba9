"""Keeps Inductor from writing unordered loops of its own while `enable` is on.

Each indexed write in its graph becomes an operator that it cannot look into, and that takes the
same arguments. Those are defined in csrc/ops/enable/compiled.cpp.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.pattern_matcher import CallFunctionVarArgs
from torch.fx import Graph, GraphModule, Node

from torch_inplace import _torch_private
from torch_inplace._compiler import aliases, fusion, in_place, patches
from torch_inplace._compiler.fingerprint import fingerprint
from torch_inplace._compiler.nodes import same
from torch_inplace._extension import C
from torch_inplace._torch_private import operator_named

aten = torch.ops.aten
_LIBRARY = torch.library.Library("torch_inplace_enabled", "FRAGMENT")
_ours: Any = torch.ops.torch_inplace_enabled


# Each of our names, with that of the ATen operator whose arguments it takes.
_NAMES: dict[str, str] = C.switch.stand_ins()
_STAND_INS = {
    operator_named(aten, atens): operator_named(_ours, ours) for ours, atens in _NAMES.items()
}
_STAND_INS |= dict.fromkeys(
    [aten.index_put.default, aten._unsafe_index_put.default], _ours.index_put.default
)


def _writes_a_copy(stand_in: Any) -> bool:
    """Of its first argument. The others make their result from nothing."""
    return "unfused" in dict(_torch_private.parameters(stand_in))


def _stand_in_for(node: Node, args: list[Any]) -> Any:
    """None if order plays no part in the call."""
    stand_in = _STAND_INS[node.target]
    if stand_in is _ours.index_put.default:
        _, indices, values, accumulate = args
        # One value lands the same in any order, and Inductor turns a mask of it into a `where`.
        if not accumulate and values.meta["val"].dim() == 0:
            return None
        if any(each is not None and _is_mask(each.meta["val"]) for each in indices):
            return _ours.index_put.masked
        if _is_quicker_left_alone(node.meta["val"], indices, accumulate):
            return None
    is_counting = stand_in is _ours.bincount.default and args[1] is None
    return None if is_counting or node.meta["val"].is_sparse else stand_in


def _is_quicker_left_alone(result: Tensor, indices: Sequence[Any], accumulate: bool) -> bool:
    """One index, or a sum of integers, needs no order, and Inductor would fuse its loop.

    On the CPU that loop would raise another exception than eager mode's, or end the process.
    """
    given = [each.meta["val"] for each in indices if each is not None]
    if result.is_cpu or any(each.device != result.device for each in given):
        return False
    is_single = all(same(each.numel(), 1) for each in given)
    return result.dtype in (torch.int32, torch.int64) if accumulate else is_single


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _on_device(index: Node | None, device: torch.device) -> Node | None:
    """A CUDA graph would replay the first call's values of an index that stayed on the host."""
    if index is None or index.meta["val"].device == device:
        return index
    # Inductor's own decompositions spell the copy so, and it knows not to capture that.
    copy = index.graph.call_function(torch.ops.prims.device_put.default, (index, device))
    with index.meta["val"].fake_mode:
        copy.meta["val"] = torch.empty_like(index.meta["val"], device=device)
    return copy


def _spell_out_masked_puts(graph: Graph) -> None:
    """Turns the masked `index_put`, for which Inductor has a loop too, into an ordinary one."""

    def spelled_out(x: Tensor, mask: Tensor, indices: Sequence[Any], values: Tensor) -> Tensor:
        clamped: Any = [
            None if index is None else index.clamp(-size, size - 1)
            for index, size in zip(indices, x.shape, strict=False)
        ]
        return aten.index_put.default(x, clamped, torch.where(mask, values, 0), True)  # type: ignore[no-any-return]

    masked_put = aten._unsafe_masked_index_put_accumulate.default
    for node in graph.find_nodes(op="call_function", target=masked_put):
        match = CallFunctionVarArgs(masked_put).match(node)
        match.replace_by_example(spelled_out, node.args)  # type: ignore[union-attr]


def _replace_writes(module: GraphModule) -> None:
    graph = module.graph
    _spell_out_masked_puts(graph)
    fusion.fuse(graph)
    for node in [each for each in graph.nodes if each.target in _STAND_INS]:
        args = _torch_private.all_arguments(node)
        if (stand_in := _stand_in_for(node, args)) is None:
            node.meta[aliases.COUNTS_AS_OURS] = True
            continue
        with graph.inserting_before(node):
            if stand_in in (_ours.index_put.default, _ours.index_put.masked):
                args[1] = [_on_device(index, node.meta["val"].device) for index in args[1]]
            if _writes_a_copy(stand_in):
                args.append(fusion.why_unfused(node, args[3 if isinstance(args[1], int) else 2]))
            replacement = graph.call_function(stand_in, tuple(args))
        replacement.meta.update(node.meta)
        node.replace_all_uses_with(replacement)
        graph.erase_node(node)
    module.recompile()


def _teach_inductor_write(name: str) -> None:
    copying, write = operator_named(_ours, name), operator_named(_ours, name, "_")
    keeps_strides = torch.Tag.needs_exact_strides in copying.tags

    def fake(x: Tensor, *_: Any) -> Tensor:
        return torch.empty_like(x) if keeps_strides else x.new_empty(x.shape)

    torch.library.register_fake(copying, fake, lib=_LIBRARY)
    torch.library.register_fake(write, lambda *_: None, lib=_LIBRARY)
    in_place.write_whole_in_place(_LIBRARY, copying, write)


def _contiguous_result(atens: Any, *args: Any) -> Tensor:
    result: Tensor = atens(*args).contiguous()
    return result


def install(is_on: Callable[[], bool]) -> None:
    # Inductor's decompositions of these round 16 bits twice, or hide what we do in one pass.
    whole = ["index_add", "index_reduce", "embedding_dense_backward"]
    kept_whole = [operator_named(aten, name) for name in whole]
    patches.mend_inductor()
    patches.follow_switch(is_on, fingerprint, kept_whole, _replace_writes)
    fusion.register_fakes(_LIBRARY)
    _teach_inductor_write("fused_write")
    for ours, atens in _NAMES.items():
        if _writes_a_copy(operator_named(_ours, ours)):
            _teach_inductor_write(ours)
        else:
            fake = functools.partial(_contiguous_result, operator_named(aten, atens))
            torch.library.register_fake(operator_named(_ours, ours), fake, lib=_LIBRARY)
