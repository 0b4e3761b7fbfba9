"""Runs one call several times on copies of its inputs, and compares the bits."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_inplace import _enable, _torch_private
from torch_inplace._extension import C

ENABLE, DETERMINISTIC = "ti.enable()", "torch.use_deterministic_algorithms(True)"
FIXED_THREADS, NO_CURE = "a fixed thread count", "none known"

_RUNS = 3
# Threads may finish in the same order a few times by chance, so a suspect gets this many more.
# An indexed write without `enable` always is one.
_MORE_RUNS = 12
# These also return a workspace, or indices that they may leave uninitialised.
_HAS_SCRATCH_RESULTS = re.compile(r"aten::(_|mkldnn|cudnn|miopen)(?!.*backward)")


class Verdict(NamedTuple):
    varies_with: str
    cure: str


def _copies(arguments: Any) -> Any:
    """They have the originals' strides and offsets, and overlap as those do."""
    storages: dict[Any, Any] = {}

    def copy(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        key = storage.device, storage.data_ptr(), storage.nbytes()
        if key not in storages:
            storages[key] = storage.clone()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        copy = tensor.new_empty(0).set_(storages[key], *layout)
        return _torch_private.as_lazy_as(tensor, copy)

    return _torch_private.map_tensors(copy, arguments)


def _bits(tensor: Tensor) -> Tensor:
    if tensor.is_quantized:
        return tensor.int_repr()
    dense = tensor if tensor.layout == torch.strided else tensor.to_dense()
    flat = dense.resolve_conj().resolve_neg().contiguous().as_strided([dense.numel()], [1])
    return flat.view(
        {2: torch.int16, 4: torch.int32, 8: torch.int64}.get(flat.itemsize, torch.int8)
    )


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def _deterministic() -> Iterator[None]:
    before = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warns)


class Trial:
    def __init__(self, operator: Any, args: Any, kwargs: Any, devices: set[torch.device]) -> None:
        self._operator, self._arguments, self._devices = operator, (args, kwargs), devices

    def _outcome(self) -> list[Tensor]:
        args, kwargs = _copies(self._arguments)
        others = [device for device in self._devices if device.type != "cpu"]
        # An operator may draw random numbers without saying so.
        with torch.random.fork_rng(others, device_type=others[0].type if others else "cpu"):
            result = self._operator(*args, **kwargs)
        if isinstance(result, tuple) and _HAS_SCRATCH_RESULTS.match(self._operator.name()):
            result = result[:1]
        written = _torch_private.written_arguments(self._operator, args, kwargs)
        return [_bits(each) for each in _torch_private.tensors_in((result, written))]

    def _repeats(self, first: list[Tensor], runs: int) -> bool:
        return all(all(map(torch.equal, first, self._outcome())) for _ in range(runs))

    def _is_served_by_enable(self) -> bool:
        name = self._operator.name().removeprefix("aten::")
        return not C.switch.is_on() and name in C.switch.operators()

    def _cure_for_runs(self) -> str:
        if self._is_served_by_enable():
            return ENABLE
        # That mode refuses an operator that it cannot make repeat.
        with contextlib.suppress(RuntimeError), _deterministic():
            return DETERMINISTIC if self._repeats(self._outcome(), _MORE_RUNS) else NO_CURE
        return NO_CURE

    def verdict(self) -> Verdict | None:
        # Neither another mode nor the log of `enable` is to count these calls as the program's.
        with _torch_private.without_dispatch_modes(), _enable.unlogged():
            return self._verdict()

    def _verdict(self) -> Verdict | None:
        first = self._outcome()
        if not self._repeats(first, _MORE_RUNS if self._is_served_by_enable() else _RUNS - 1):
            return Verdict("runs", self._cure_for_runs())
        if any(device.type != "cpu" for device in self._devices):
            return None
        with _threads(1 if torch.get_num_threads() > 1 else 2):
            if self._repeats(first, 1):
                return None
        if not self._repeats(first, _MORE_RUNS):
            return Verdict("runs", self._cure_for_runs())
        return Verdict("threads", ENABLE if self._is_served_by_enable() else FIXED_THREADS)
