"""An index that is checked and sorted once, for many calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace import _torch_private
from torch_inplace._api.convert import Indices, Mode, as_index_tensor, as_integer, as_mode
from torch_inplace._api.help import mode_argument, with_arguments
from torch_inplace._api.wrapper import wrapper
from torch_inplace._extension import C, ops


@with_arguments(
    "index: A vector of integers, with the group of each position. It is copied.",
    "size: The number of groups.",
    mode_argument("[0, n)"),
)
class Groups:
    """An index, checked and sorted once. It never changes.

    It stands for `i` in the row functions, and for `index` and `source` in the segment functions,
    with the same bits. Such a call, forward or backward, checks and sorts nothing, and never waits
    for a GPU. `len` counts the positions of the index, dropped ones too.

    >>> groups = Groups([2, 0, 2, -1], 3, mode="drop")
    >>> groups.counts
    tensor([1, 0, 2])
    >>> segment_reduce([1, 2, 3, 4], groups)
    tensor([2, 0, 4])
    """

    def __init__(self, index: Indices, size: int, *, mode: Mode = "raise") -> None:
        made = _sort(index, size, mode)
        # All int32. csrc/core/grouping.h explains the last two.
        self._index, self._offsets, self._order = made[0], made[1], made[2]

    @classmethod
    def from_offsets(cls, offsets: Indices) -> Groups:
        """The groups of a CSR list: positions `offsets[g]` up to `offsets[g + 1]` belong to `g`.

        Offsets start at 0 and never fall. Equal neighbours make an empty group.

        >>> Groups.from_offsets([0, 2, 2, 3]).index
        tensor([0, 0, 2])
        """
        return _of_offsets(offsets)

    @property
    def index(self) -> Tensor:
        """A new int64 vector of each position's group, with -1 where it was dropped."""
        return self._index.long()

    @property
    def size(self) -> int:
        """The number of groups."""
        return self._offsets.shape[0] - 1

    @property
    def counts(self) -> Tensor:
        """A new int64 vector of each group's number of members."""
        return self._offsets.diff().long()

    def to(self, device: torch.device | str | int) -> Groups:
        """The same groups on `device`. Nothing is sorted again."""
        if not isinstance(device, (torch.device, str, int)):
            raise TypeError(f"Groups.to takes a device, not {type(device).__name__}")
        if is_dynamo_compiling():
            return _assemble(*[tensor.to(device) for tensor in self._tensors()])
        with torch.inference_mode(False):  # so that a backward pass may save it later
            return _assemble(*[tensor.to(device) for tensor in self._tensors()])

    def __len__(self) -> int:
        return self._index.shape[0]

    def __repr__(self) -> str:
        if not isinstance(self._index, Tensor):  # as in a tree of shapes, or of axes to map
            return f"Groups{self._tensors()}"
        return (
            f"Groups(len={self._index.shape[0]}, size={self.size}, device='{self._index.device}')"
        )

    def _tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._index, self._offsets, self._order

    # A stored format: later releases read it, whatever they keep beside the index.
    def __getstate__(self) -> dict[str, Any]:
        return {"index": self._index, "size": self.size}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _torch_private.is_loading_values_last():
            raise RuntimeError(
                "a Groups cannot be read from torch.save's old format, which fills tensors only "
                "afterwards; save it without _use_new_zipfile_serialization=False"
            )
        self._index, self._offsets, self._order = _sort(state["index"], state["size"], "drop")

    def __fx_create_arg__(self, tracer: Any) -> Any:
        return tracer.create_proxy("call_function", _assemble, self._tensors(), {}).node


def _convert_index(index: Indices, size: int, mode: Mode) -> tuple[Tensor, Tensor, Tensor]:
    vector = as_index_tensor(index, "index")
    if not is_dynamo_compiling():
        C.check_index_vector(vector, "index")
    keys, offsets, order = ops._group.default(vector, as_integer(size, "size"), as_mode(mode))
    return keys, offsets, order


def _convert_offsets(given: Indices) -> Groups:
    offsets = as_index_tensor(given, "offsets")
    C.check_index_vector(offsets, "offsets")
    if len(offsets) == 0:
        raise ValueError("offsets must start at 0, but there are none; [0] stands for no groups")
    entries = max(int(offsets[-1].long()), 0)
    with torch.inference_mode(False):  # so that a backward pass may save it later
        return _assemble(*ops._group_offsets.default(offsets, entries, True, True, "raise"))


_sorted = wrapper("_api.groups._sort", _convert_index)
_listed = wrapper("_api.groups._of_offsets", _convert_offsets)


def _sort(index: Indices, size: int, mode: Mode) -> tuple[Tensor, Tensor, Tensor]:
    return _sorted[is_dynamo_compiling()](index, size, mode)


def _of_offsets(offsets: Indices) -> Groups:
    return _listed[is_dynamo_compiling()](offsets)


def _assemble(index: Tensor, offsets: Tensor, order: Tensor) -> Groups:
    groups = object.__new__(Groups)
    groups._index, groups._offsets, groups._order = index, offsets, order
    return groups


def unpack(index: Any) -> tuple[Any, Tensor | None, Tensor | None]:
    """An index as operators take it: with the offsets and the order of a Groups, or two None."""
    return index._tensors() if isinstance(index, Groups) else (index, None, None)


def with_groups(direct: Callable[..., Tensor | None]) -> Callable[..., Tensor | None]:
    """For a direct call whose second argument is an index, and whose last two are its grouping."""

    def call(first: Any, groups: Any, *rest: Any) -> Tensor | None:
        if type(groups) is not Groups or is_dynamo_compiling():
            return None
        return direct(first, groups._index, *rest, groups._offsets, groups._order)

    return call


# Saved files and programs name the class, so that name must not depend on this file's.
Groups.__module__ = "torch_inplace"
torch.serialization.add_safe_globals([Groups])
_torch_private.register_tensor_holder(Groups, ["_index", "_offsets", "_order"], _assemble)
