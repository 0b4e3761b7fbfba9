"""Watches each operator that a thread calls, and has the first few calls at each place tried."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torch_inplace import _torch_private
from torch_inplace._audit import exemptions
from torch_inplace._audit.report import Report
from torch_inplace._audit.trials import Trial

_TRIES = 2
# Past this many sets of shapes at one place, those within a factor of two count as one.
_EXACT_SHAPES = 4
_PLACE = "torch_inplace_place"
_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)


@functools.cache
def _is_users(filename: str) -> bool:
    return not filename.startswith((*_LIBRARIES, contextlib.__file__))


def _current_place() -> str:
    node = _torch_private.current_autograd_node()
    if node is not None and (place := node.metadata.get(_PLACE)):
        return str(place)
    frame: Any = sys._getframe(2)
    while frame and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "unknown"


@functools.cache
def _writes_lists(operator: Any) -> bool:
    """Below a dispatch mode these no longer count their writes, which autograd relies on."""
    return re.match(r"aten\._foreach_\w+_\.", str(operator)) is not None


class _Auditor(_torch_private.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report = report
        # Autograd gives a result its node only after we return, so the next call labels that node.
        self._unlabelled: tuple[list[weakref.ref[Tensor]], str] = [], ""

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if _torch_private.is_tracing(types):
            return operator(*args, **kwargs)
        # A subclass comes back with the calls on the tensors inside it.
        if any(map(_torch_private.has_own_dispatch, types)):
            return NotImplemented
        self._label_nodes()
        is_inert = exemptions.is_inert(operator)
        if is_inert and not torch.is_grad_enabled():
            return operator(*args, **kwargs)
        place = _current_place()
        if not is_inert:
            self._try(operator, args, kwargs, place)
        result = operator(*args, **kwargs)
        if _writes_lists(operator):
            torch.autograd.graph.increment_version(args[0])
        self._unlabelled = list(map(weakref.ref, _torch_private.tensors_in([result]))), place
        return result

    def _label_nodes(self) -> None:
        (results, place), self._unlabelled = self._unlabelled, ([], "")
        for reference in results:
            # A view refuses to give its node if its base was since written where that is forbidden.
            with contextlib.suppress(RuntimeError):
                if (node := getattr(reference(), "grad_fn", None)) is not None:
                    node.metadata.setdefault(_PLACE, place)

    def _try(self, operator: Any, args: Any, kwargs: Any, place: str) -> None:
        site = self._report._sites[operator, place]
        site.calls += 1
        if exemption := exemptions.exemption_of(operator, args, kwargs):
            self._report._untried[exemption] += 1
            return
        if site.verdict and site.verdict.varies_with == "runs":
            return
        tensors = _torch_private.tensors_in([args, *kwargs.values()])
        if not all(map(exemptions.is_dense, tensors)):
            self._report._untried["on tensors that are not dense"] += 1
            return
        shapes: Any = tuple([each.shape for each in tensors])
        if shapes not in site.tries and len(site.tries) >= _EXACT_SHAPES:
            shapes = tuple([each.numel().bit_length() for each in tensors])
        if site.tries[shapes] >= _TRIES or (not tensors and operator.namespace == "aten"):
            return
        if exemptions.is_captured(tensors):
            self._report._untried["in a graph's capture"] += 1
            return
        site.tries[shapes] += 1
        try:
            verdict = Trial(operator, args, kwargs, {each.device for each in tensors}).verdict()
        except Exception:  # If the call itself is at fault, the program is about to hear of it.
            self._report._untried["whose trial failed"] += 1
        else:
            site.verdict = verdict or site.verdict
            self._report._tried += 1


@contextlib.contextmanager
def audit() -> Iterator[Report]:
    """Finds the operators whose bits vary between runs, or with the number of CPU threads.

    Within the block, the first few calls of each operator at each line are also run several times,
    on copies of their inputs. That covers this thread, and the backward passes that it starts.
    Compiled code runs eagerly meanwhile.

    >>> with audit() as report:
    ...     total = torch.ones(3).sum()
    >>> report.findings
    []
    """
    report = Report()
    with torch.compiler.set_stance("force_eager"), _Auditor(report):
        yield report
