"""Steers this thread's CPU calls, so that small inputs reach every schedule."""

from contextlib import contextmanager

from torch_inplace._extension import C

SCHEDULES = list(C.hooks.Schedule.__members__)


@contextmanager
def steered(schedule=None, small_caches=False):
    """Every call takes all the threads, and the named schedule if that can do it.

    The caches have the same sizes on every processor.
    """
    context = C.hooks.context()
    caches = context.caches
    before = context.bytes_per_thread, caches.core_bytes, caches.shared_bytes
    context.bytes_per_thread = 1
    context.forced_schedule = schedule and C.hooks.Schedule.__members__[schedule]
    caches.core_bytes, caches.shared_bytes = (64, 512) if small_caches else (1 << 20, 8 << 20)
    try:
        yield
    finally:
        context.forced_schedule = None
        context.bytes_per_thread, caches.core_bytes, caches.shared_bytes = before


def taken_schedule():
    """That of the latest scatter or gather, if there was one since the last time of asking."""
    context = C.hooks.context()
    schedule, context.last_schedule = context.last_schedule, None
    return None if schedule is None else schedule.name
