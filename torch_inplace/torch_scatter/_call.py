"""The one way from each function to csrc/ops/frontends/torch_scatter/operators.cpp."""

# TorchScript would take a comment that starts with "type:" for an annotation.
# mypy: disable-error-code="attr-defined, no-any-return"

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_inplace._api.convert import as_destination, as_indices, as_integer, as_values, device_of
from torch_inplace._api.segments import as_size
from torch_inplace._api.spelling import as_real, as_text
from torch_inplace._api.wrapper import following, wrapper
from torch_inplace._extension import C, ops

__all__ = ["Indices", "Values", "call"]

if TYPE_CHECKING:
    from torch_inplace._api.convert import Indices, Values
else:
    # TorchScript reads the annotations too, and has no lists or arrays for tensors.
    Indices = Values = Tensor


def call(
    src: Values,
    index: Indices,
    grouping: str,
    function: str,
    reduce: str,
    dim: int,
    out: Tensor | None,
    size: int | None,
    option: float = 0.0,
) -> list[Tensor]:
    """`out`, if there is one, and then the new results."""
    if torch.jit.is_scripting():
        if out is None:
            return torch.ops.torch_inplace._torch_scatter(
                src, index, grouping, function, reduce, dim, option, size
            )
        return [out] + torch.ops.torch_inplace._torch_scatter_(  # noqa: RUF005
            out, src, index, grouping, function, reduce, dim, option
        )
    if out is None:
        return _fresh[is_dynamo_compiling()](
            src, index, grouping, function, reduce, dim, option, size
        )
    others = _into[is_dynamo_compiling()](out, src, index, grouping, function, reduce, dim, option)
    return [out, others[0]] if function in ("best", "std") else [out]


def _converted(
    src: Any, index: Any, grouping: str, function: str, reduce: Any, dim: Any, option: Any
) -> tuple[Any, ...]:
    values = as_values(src, "src", device=device_of(index))
    keys = as_indices(index, "indptr" if grouping == "csr" else "index", values)
    dim = as_integer(dim, "dim", IndexError)
    return (
        values,
        keys,
        grouping,
        function,
        as_text(reduce, "reduce"),
        dim,
        float(as_real(option, "eps")),
    )


def _convert_fresh(*args: Any) -> list[Tensor]:
    converted, size = _converted(*args[:-1]), args[-1]
    keys, grouping, function = converted[1:4]
    if size is not None:
        size = as_size(size, keys, "dim_size")
    elif torch.compiler.is_compiling() and (grouping == "csr") == (function == "gather"):
        # A compiler must see a size that depends on data come out of an operator.
        size = as_size(None, keys.flatten().long() - int(grouping == "csr"))
    results: list[Tensor] = following(ops._torch_scatter.default, size)(*converted, size)
    return results


def _convert_into(out: Any, *args: Any) -> list[Tensor]:
    results: list[Tensor] = ops._torch_scatter_.default(
        as_destination(out, "out"), *_converted(*args)
    )
    return results


_fresh = wrapper("torch_scatter._call.recorded", _convert_fresh, C.torch_scatter, leading=(False,))
_into = wrapper("torch_scatter._call.recorded", _convert_into, C.torch_scatter_, leading=(True,))


@torch.fx.has_side_effect
def recorded(has_out: bool, *args: Any) -> list[Tensor]:
    """What `torch.fx` records."""
    return (_into if has_out else _fresh)[is_dynamo_compiling()](*args)
