"""Which calls are not tried, and why."""

import functools
import re
from typing import Any

import torch
from torch import Tensor

from torch_inplace import _torch_private

_UNINITIALISED = re.compile(r"(aten|torch_inplace)::(_?(new_)?empty|_?resize)")
_COLLECTIVE = re.compile(r"_?(c10d|dtensor)")


@functools.cache
def is_inert(operator: Any) -> bool:
    """Whether it computes nothing, so that a report need not mention it."""
    if not hasattr(operator, "tags") or _COLLECTIVE.match(operator.namespace):
        return False
    is_torchs = operator.namespace in ("aten", "prim", "profiler")
    return bool(
        operator.is_view
        or torch.Tag.inplace_view in operator.tags
        or _UNINITIALISED.match(operator.name())
        or (is_torchs and not _torch_private.gives_tensors(operator))
    )


@functools.cache
def _exemption_of_every_call(operator: Any) -> str | None:
    if not hasattr(operator, "tags"):
        return "control-flow"
    if _COLLECTIVE.match(operator.namespace):
        return "collective"
    if not _torch_private.gives_tensors(operator):
        return "that give no tensor"
    takes_generator = any("Generator" in kind for _, kind in _torch_private.parameters(operator))
    return (
        "random" if takes_generator or torch.Tag.nondeterministic_seeded in operator.tags else None
    )


def exemption_of(operator: Any, args: Any, kwargs: Any) -> str | None:
    exemption = _exemption_of_every_call(operator)
    if exemption == "random":
        # Attention and recurrent layers are random only by their dropout.
        given = _torch_private.named_arguments(operator, args, kwargs)
        return None if given.get("dropout_p", given.get("dropout")) == 0 else exemption
    return exemption


def is_dense(tensor: Tensor) -> bool:
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return tensor.layout == torch.strided and not is_special


def is_captured(tensors: list[Tensor]) -> bool:
    return any(each.is_cuda for each in tensors) and torch.cuda.is_current_stream_capturing()
