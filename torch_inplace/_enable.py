"""The switch that puts PyTorch's own indexed writes on our kernels."""

from __future__ import annotations

import contextlib
import functools
import itertools
import multiprocessing
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_inplace import _torch_private
from torch_inplace._extension import C

_Counts = Counter[tuple[str, str]]
_State = C.switch.State

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


_unlogged: _Counts = Counter()


def _counts() -> _Counts:
    """By operator and reason. Calls that we took have no reason, and fusion's have no operator."""
    return Counter(C.switch.counts()) - _unlogged


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    """No log counts the calls that are made meanwhile."""
    before = _counts()
    try:
        yield
    finally:
        _unlogged.update(_counts() - before)


class _Log:
    """What became of each call, on any thread, from one `enable` until that ended."""

    def __init__(self, state: Any) -> None:
        self._state, self._is_block = state, False
        self._start = _counts()
        self._end: _Counts | None = None

    @property
    def taken(self) -> dict[str, int]:
        """The number of calls of each ATen operator that ran on our kernels."""
        return {name: calls for (name, reason), calls in self._calls().items() if not reason}

    @property
    def passed_on(self) -> dict[str, int]:
        """The number of writes that went to PyTorch's. Printing the log gives the reasons."""
        found: Counter[str] = Counter()
        for (name, reason), calls in self._calls().items():
            found[name] += calls if name and reason else 0
        return dict(+found)

    @property
    def fused(self) -> int:
        """How many of the calls taken, in compiled code, also did the read of their updates."""
        return self._calls()["", "fused"]

    def _calls(self) -> _Counts:
        return (_counts() if self._end is None else self._end) - self._start

    def __repr__(self) -> str:
        calls = self._calls().items()
        lines = [f"taken: {count} x {name}" for name, count in self.taken.items()]
        lines += [f"fused: {self.fused} of those"] if self.fused else []
        for (name, reason), count in calls:
            if not name and reason != "fused":
                lines.append(f"not fused: {count} large, since for each {reason}")
        for (name, reason), count in calls:
            if name and reason:
                lines.append(f"passed on: {count} x {name}, for {reason}")
        return "\n".join(lines) or "no indexed writes"

    def __enter__(self) -> _Log:
        with _lock:
            if self not in _settings or self._is_block:
                raise RuntimeError("each `with` block needs a call of enable() of its own")
            self._is_block = True
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            # The blocks of other threads may end later.
            later = _settings[_settings.index(self) + 1 :]
            made_inside = itertools.takewhile(lambda each: not each._is_block, later)
            _end([self, *made_inside])


# Every call of `enable` or `disable` that has not ended. The last decides.
_settings: list[_Log] = []


def _process_state() -> Any:
    return _settings[-1]._state if _settings else _State.Off


def _apply() -> None:
    C.switch.set_state(_process_state())


def _in_this_state(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, to be called later as if the switch had not changed."""
    state = C.switch.current_state()

    def call(*args: Any, **kwargs: Any) -> Any:
        before = C.switch.override_state(state)
        try:
            return function(*args, **kwargs)
        finally:
            C.switch.override_state(before)

    return call


def _end(settings: list[_Log]) -> None:
    for setting in settings:
        _settings.remove(setting)
    _apply()
    for setting in settings:
        setting._end = _counts()


class _Inheritance:
    """Travels with each process that `multiprocessing` spawns, and gives it our state."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A child must not import us, and torch, only to learn that the switch is off.
        state = _process_state()
        return (tuple, ()) if state == _State.Off else (_inherit, (state == _State.Strict,))


def _inherit(strict: bool) -> _Inheritance:
    enable(strict=strict)
    return _Inheritance()


@functools.cache
def _prepare() -> None:
    process: Any = multiprocessing.current_process()
    process._config["torch_inplace"] = _Inheritance()
    C.switch.prepare(_torch_private.TRACED_TENSORS, _torch_private.is_exporting)
    _torch_private.forget_dispatch_of(C.switch.operators())
    try:
        from torch_inplace._compiler import enable as compiled
        from torch_inplace._compiler import patches

        compiled.install(C.switch.is_on)
        patches.wrap_recomputations(_in_this_state)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"torch_inplace.enable needs a part that torch {torch.__version__} lacks ({error}). "
            "It is tested on torch 2.11 to 2.14"
        ) from error


def enable(*, strict: bool = False) -> _Log:
    """Runs PyTorch's own indexed writes on our kernels, in the whole process, and returns a log.

        for k in order:  x[index[k]] = combine(x[index[k]], update[k])

    That covers `index_add`, `scatter`, `x[i] = v` and their kin, and the backward passes of reads
    and embeddings, in eager mode and in compiled code. Their gradients are the loop's. In a `with`
    statement, the earlier state returns when the block ends. `log.taken` and `log.passed_on` count
    calls by operator.

    Args:
        strict: Whether to raise where a call would go to a kernel that may be unordered.

    >>> with enable() as log:
    ...     torch.zeros(3).index_add_(0, torch.tensor([2, 2]), torch.ones(2))
    tensor([0., 0., 2.])
    >>> log.taken
    {'index_add_': 1}
    """
    with _lock:
        _prepare()
        log = _Log(_State.Strict if strict else _State.On)
        _settings.append(log)
        _apply()
    return log


def disable() -> None:
    """Gives PyTorch its own kernels back. Inside a `with enable()` block, it lasts to its end.

    >>> disable()
    """
    with _lock:
        _end(list(itertools.takewhile(lambda each: not each._is_block, reversed(_settings))))
        if _settings:
            _settings.append(_Log(_State.Off))
            _apply()
