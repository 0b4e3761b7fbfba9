"""Has a frame compile again when the memory that its written inputs share with others changes.

AOTAutograd takes inputs that share no memory in the first call never to. Those that do, it rebuilds
from one base at the first call's offsets, ever after. It guards neither, and keys no cache by the
offsets (torch 2.13 and 2.14).
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._dynamo import guards, symbolic_convert
from torch._dynamo.source import GlobalStateSource, TensorProperty, TensorPropertySource
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule

from torch_inplace import _torch_private

_storage_of = torch._C._storage_id  # type: ignore[attr-defined, unused-ignore]


def guard_overlapping_inputs(frame: Any = None) -> None:
    """By default, for the frame that is being traced."""
    frame = frame or getattr(getattr(symbolic_convert.tls, "current_tx", None), "output", None)
    if frame is not None and _add_guards not in frame.register_finalizer_fns:
        frame.add_graph_finalizer(_add_guards)


def _add_guards(_: GraphModule) -> None:
    frame = symbolic_convert.InstructionTranslator.current_tx().output
    by_storage: dict[int, list[Any]] = {}
    for argument in frame.graphargs:
        fake = argument.fake_tensor
        if isinstance(fake, FakeTensor) and fake.layout == torch.strided and not fake.is_nested:
            by_storage.setdefault(_storage_of(fake), []).append(argument)
    written, others, offsets = [], [], []
    for group in by_storage.values():
        if any(argument.fake_tensor._version for argument in group):
            written.append(_listed(group))
            offsets += _guard_offsets(group)
        else:
            # A model has too many parameters to look at in each call.
            others += [each for each in group if not isinstance(each.example, torch.nn.Parameter)]
    _torch_private.add_to_cache_keys("torch_inplace.offsets", str(offsets) if offsets else None)
    if written and len(frame.graphargs) > 1:
        code = f"torch_inplace_share_as_before([{', '.join(written)}], {_listed(others)})"
        frame.guards.add(GlobalStateSource().make_guard(functools.partial(_guard_sharing, code)))


def _listed(arguments: list[Any]) -> str:
    # A number that Dynamo passes as a tensor is none in the frame.
    return f"[{', '.join(each.source.name for each in arguments if not each.pass_arg_as_tensor)}]"


def _guard_offsets(sharing: list[Any]) -> list[int]:
    offsets = []
    if len(sharing) > 1:
        for at in sorted(compute_overlapping_tensors([each.example for each in sharing], False)):
            offset = TensorPropertySource(sharing[at].source, TensorProperty.STORAGE_OFFSET)
            guards.install_guard(offset.make_guard(guards.GuardBuilder.EQUALS_MATCH))
            offsets.append(sharing[at].example.storage_offset())
    return offsets


def _guard_sharing(code: str, builder: Any, _: Any) -> None:
    names = {**guards._get_closure_vars(), "torch_inplace_share_as_before": _share_as_before}
    builder.add_python_lambda_leaf_guard_to_root([code], [code], names)


def _share_as_before(written: Sequence[Sequence[Tensor]], others: Sequence[Tensor]) -> bool:
    """Whether each written group has one storage, and has it to itself."""
    storages = [storage for group in written for storage in set(map(_storage_of, group))]
    is_one_each = len(storages) == len(set(storages)) == len(written)
    return is_one_each and set(storages).isdisjoint(map(_storage_of, others))
