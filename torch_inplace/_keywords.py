"""NumPy's names for arguments, which PyTorch's own functions take beside theirs."""

import enum
from typing import Any, TypedDict

from torch_inplace._convert import Values


class _Default(enum.Enum):
    REQUIRED = enum.auto()

    def __repr__(self) -> str:
        return self.name


# The default of an argument that may come under another name, and so of those after it. It converts
# to nothing, so a call looks for it only once a conversion has failed.
REQUIRED: Any = _Default.REQUIRED


class DimName(TypedDict, total=False):
    axis: int


class InputNames(TypedDict, total=False):
    x: Values
    a: Values
    x1: Values


class InputAndDimNames(DimName, InputNames, total=False):
    pass


_PYTORCH_NAMES = {"axis": "dim", "x": "input", "a": "input", "x1": "input"}


def renamed(function: str, aliases: Any, **arguments: Any) -> list[Any]:
    """The values of `arguments`, with those that came under NumPy's names filled in."""
    given = {name: name for name, value in arguments.items() if not isinstance(value, _Default)}
    for alias, value in aliases.items():
        name = _PYTORCH_NAMES.get(alias, "")
        if name not in arguments:
            raise TypeError(f"{function}() got an unexpected keyword argument '{alias}'")
        if name in given:
            raise TypeError(f"{function}() got both {given[name]} and {alias}, which mean the same")
        arguments[name], given[name] = value, alias
    return list(arguments.values())


def check_given(names: list[str], values: tuple[Any, ...]) -> None:
    for name, value in zip(names, values, strict=True):
        if isinstance(value, _Default):
            spelled = "dim (or axis)" if name == "dim" else name
            raise TypeError(f"missing required argument: {spelled}") from None
