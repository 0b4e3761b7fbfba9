"""Counts what torch's CPU allocator hands out during a call. The tests use it too."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass
class Allocations:
    total: int
    peak: int


def allocations(call: Callable[[], object]) -> Allocations:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    # The parsed events net an operator's allocations against its frees, which hides scratch.
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return Allocations(
        sum(max(change, 0) for change in changes), max(itertools.accumulate(changes, initial=0))
    )
