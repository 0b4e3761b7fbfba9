"""What `torch.fx.symbolic_trace` and `torch.jit.trace` need from the wrappers."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.fx.node import map_aggregate

from torch_inplace._api.convert import as_values

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_SEQUENCES = (list, tuple)

# One function in two forms, to be looked up by `is_dynamo_compiling()`. The eager one takes plain
# arguments to the dispatcher with no Python frame, so Dynamo cannot see into it. A pair would not
# do: torch 2.11 cannot trace a tuple's indexing by a bool.
Ways = dict[bool, Callable[..., Tensor]]

is_jit_tracing = torch.jit.is_tracing  # type: ignore[attr-defined, unused-ignore]


def record_call(function: Callable[..., _Result], *args: Any, **kwargs: Any) -> _Result | None:
    """Adds the call to the fx graph of a Proxy among its arguments. Returns None if there is none.

    `torch.fx.wrap` would patch only our own module's name for the function, and a decorator would
    slow every call. So each wrapper asks here, once the direct call has declined its arguments.
    """
    proxy = _find_proxy([*args, *kwargs.values()])
    if proxy is None:
        return None
    tracer = proxy.tracer

    def recordable(value: Any) -> Any:
        if isinstance(value, (Proxy, Tensor)) or not hasattr(value, "__array__"):
            return value
        # A graph holds no arrays, and a tensor would not take the destination's dtype as they do.
        held = as_values(value, "an array")
        return tracer.create_proxy("call_method", "numpy", (held,), {"force": True})

    args, kwargs = map_aggregate((args, kwargs), recordable)
    return cast(_Result, tracer.create_proxy("call_function", function, args, kwargs))


def recorded_whole(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """The same as a decorator, for functions that take long enough not to mind one."""

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        recorded = (
            None if torch.compiler.is_dynamo_compiling() else record_call(call, *args, **kwargs)
        )
        return function(*args, **kwargs) if recorded is None else recorded

    return torch.fx.has_side_effect(call)  # as it has with `out`


def _find_proxy(items: list[Any]) -> Proxy | None:
    seen = set()  # Lists may hold each other.
    for item in items:
        kind = type(item)
        if kind is Tensor or kind is int:
            continue
        if issubclass(kind, Proxy):
            found: Proxy = item
            return found
        if issubclass(kind, _SEQUENCES) and id(item) not in seen:
            seen.add(id(item))
            items += item
        elif hasattr(kind, "__fx_create_arg__"):  # a Groups, which may have been made of proxies
            items += vars(item).values()
    return None


def jit_sizes(given: Any, converted: list[int]) -> list[Any]:
    """The sizes for one of torch's own functions, while `torch.jit.trace` runs.

    There `x.shape` holds tensors, which those functions follow and our operators would freeze.
    """
    if not isinstance(given, _SEQUENCES):
        return converted
    return [
        old if isinstance(old, Tensor) else new for old, new in zip(given, converted, strict=True)
    ]
