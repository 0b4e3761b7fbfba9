"""Guards the offsets of a frame's inputs that overlap."""

from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._dynamo import symbolic_convert
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule

from torch_inplace import _torch_private


def guard_overlapping_inputs(frame: Any = None) -> None:
    """Has a frame, by default the one being traced, compile again if its written inputs move.

    AOTAutograd rebuilds inputs that overlap from one base, at the first call's offsets, and
    neither guards those nor keys its cache by them (torch 2.13).
    """
    frame = frame or getattr(getattr(symbolic_convert.tls, "current_tx", None), "output", None)
    if frame is not None and _guard_offsets not in frame.register_finalizer_fns:
        frame.add_graph_finalizer(_guard_offsets)


def _guard_offsets(_: GraphModule) -> None:
    frame = symbolic_convert.InstructionTranslator.current_tx().output
    by_storage: dict[int, list[Any]] = {}
    for argument in frame.graphargs:
        fake = argument.fake_tensor
        if isinstance(fake, FakeTensor) and fake.layout == torch.strided and not fake.is_nested:
            by_storage.setdefault(fake.untyped_storage()._cdata, []).append(argument)
    offsets = []
    for group in by_storage.values():
        if len(group) > 1 and any(argument.fake_tensor._version for argument in group):
            for at in sorted(compute_overlapping_tensors([each.example for each in group], False)):
                offset = TensorPropertySource(group[at].source, TensorProperty.STORAGE_OFFSET)
                install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
                offsets.append(group[at].example.storage_offset())
    _torch_private.add_to_cache_keys("torch_inplace.offsets", str(offsets) if offsets else None)
