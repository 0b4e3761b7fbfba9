"""The parts of docstrings that several functions share."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def mode_argument(accepted: str) -> str:
    """Explains `mode`, for a function whose "raise" takes the `accepted` range."""
    return f"""
    mode: What becomes of an index outside `[0, n)`, where `n` is the size of its axis.
        "raise": outside `{accepted}` it is an IndexError, and nothing is written.
        "assert": the same, but on a GPU a device assertion, for which no call has to wait.
        "drop": it is skipped, so -1 serves as padding.
        "wrap": it is taken modulo `n`.
    """


def with_arguments(*explanations: str) -> Callable[[_Function], _Function]:
    """Puts an `Args` section into a function's docstring, ahead of its example."""
    arguments = "\n".join(textwrap.dedent(text).strip() for text in explanations)
    section = f"Args:\n{textwrap.indent(arguments, '    ')}\n\n"

    def explain(function: _Function) -> _Function:
        if function.__doc__:  # which `python -OO` drops
            function.__doc__ = inspect.cleandoc(function.__doc__).replace(">>>", f"{section}>>>", 1)
        return function

    return explain
