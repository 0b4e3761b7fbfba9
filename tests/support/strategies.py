"""Steers this thread's CPU calls, so that small inputs reach every strategy."""

from contextlib import contextmanager

from torch_inplace._extension import C

# Each is named for its owner, the place of its totals, and its loop.
STRATEGIES = {strategy.name: strategy for strategy in C.hooks.strategies}
COLUMNS = "axis/destination/rows"
ELEMENTS = "axis/destination/elements"
STAGED = "axis/stage/elements"
HASHED = "axis/hashed/elements"
FILTERED = "filter/destination/rows"
BUCKETS_OF_ROWS = "partition/destination/rows"
BUCKETS_OF_ELEMENTS = "partition/destination/elements"
STAGED_BUCKETS = "partition/stage/elements"
GROUPED = "partition/registers/rows"


@contextmanager
def steered(strategy=None, small_caches=False):
    """Every call takes all the threads, and the named strategy if that can do it.

    The caches have the same sizes on every processor.
    """
    context = C.hooks.context()
    caches = context.caches
    before = context.bytes_per_thread, caches.core_bytes, caches.shared_bytes
    context.bytes_per_thread = 1
    context.forced_strategy = strategy and STRATEGIES[strategy]
    caches.core_bytes, caches.shared_bytes = (64, 512) if small_caches else (1 << 20, 8 << 20)
    try:
        yield
    finally:
        context.forced_strategy = None
        context.bytes_per_thread, caches.core_bytes, caches.shared_bytes = before


def taken_strategy():
    """That of the latest scatter or gather, if there was one since the last time of asking."""
    context = C.hooks.context()
    name = context.last_strategy and context.last_strategy.name
    context.last_strategy = None
    return name
