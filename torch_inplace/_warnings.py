"""Warnings about calls that work, but seldom as their writer meant."""

import inspect
import warnings
from pathlib import Path

from torch.compiler import is_dynamo_compiling

from torch_inplace._torch_private import runs_while_tracing, traced_stack

_LIBRARIES = ("torch_inplace", "torch")

_TUPLE = (
    "indices is a tuple of tensors or arrays, and each is read as one coordinate, not as one axis. "
    "For the meaning of x[rows, columns], pass torch.stack((rows, columns), dim=-1). "
    "To keep this meaning, pass a list."
)


def warn_of_index_tuple(indices: object) -> None:
    if isinstance(indices, tuple) and any(getattr(part, "ndim", 0) > 0 for part in indices):
        (_warn_while_tracing if is_dynamo_compiling() else _warn)(_TUPLE)


def _warn(message: str) -> None:
    """Points at the nearest line of the user's code."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


@runs_while_tracing
def _warn_while_tracing(message: str) -> None:
    """Warns once for each compilation, since a call of `warnings.warn` would break the graph."""
    package = Path(__file__).parent
    callers = [call for call in traced_stack() if Path(call.filename).parent != package]
    if callers:
        warnings.warn_explicit(message, UserWarning, callers[-1].filename, callers[-1].lineno or 0)
    else:  # One of our functions was itself compiled.
        _warn(message)
