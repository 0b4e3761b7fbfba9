"""`axis`, which PyTorch's own functions take for `dim`."""

import enum
from typing import Any


class _Default(enum.Enum):
    REQUIRED = enum.auto()

    def __repr__(self) -> str:
        return self.name


# The default of `dim`, which may come as `axis`, and so of the arguments after it. It converts to
# nothing, so a call looks for it only once a conversion has failed.
REQUIRED: Any = _Default.REQUIRED


def axis_as_dim(axis: int, dim: object) -> int:
    if not (dim is None or isinstance(dim, _Default)):
        raise TypeError("got both dim and axis, which mean the same")
    return axis


def check_given(names: list[str], values: tuple[Any, ...]) -> None:
    for name, value in zip(names, values, strict=True):
        if isinstance(value, _Default):
            spelled = "dim (or axis)" if name == "dim" else name
            raise TypeError(f"missing required argument: {spelled}") from None
