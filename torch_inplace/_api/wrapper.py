"""The one way from a public function to its operator.

    _deep_copy = wrapper("deep_copy", lambda x: ops.deep_copy(as_values(x, "x")), C.deep_copy)

    def deep_copy(x: Values) -> Tensor:
        return _deep_copy[is_dynamo_compiling()](x)

A decorator would slow every call, and make all functions share one limit on recompilations.
"""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.fx.node import map_aggregate

from torch_inplace import _torch_private
from torch_inplace._api.convert import as_values
from torch_inplace._extension import C

_Result = TypeVar("_Result")
_SEQUENCES = (list, tuple)

# One function in two forms, to be looked up by `is_dynamo_compiling()`. The eager one takes plain
# arguments to the dispatcher with no Python frame, so Dynamo cannot see into it. A pair would not
# do: torch 2.11 cannot trace a tuple's indexing by a bool.
Forms = dict[bool, Callable[..., _Result]]

is_jit_tracing = torch.jit.is_tracing  # type: ignore[attr-defined, unused-ignore]


def wrapper(
    public: str,
    convert: Callable[..., _Result],
    *direct: Callable[..., _Result | None],
    leading: tuple[Any, ...] = (),
) -> Forms[_Result]:
    """All take the public function's arguments by position.

    Args:
        public: The function that `torch.fx` records, by its name within the package.
        convert: Takes arguments as users write them, and calls through `torch.ops`.
        direct: Quicker calls, which are tried first, and return None unless arguments are plain.
        leading: Further arguments that the recorded function takes first.
    """

    def record(*args: Any) -> Any:
        proxy = None if is_dynamo_compiling() else _find_proxy(list(args))
        return None if proxy is None else _add_node(proxy.tracer, public, (*leading, *args))

    return {False: C.in_turn(*direct, record, convert), True: convert}


def _add_node(tracer: Any, public: str, values: tuple[Any, ...]) -> Any:
    def recordable(value: Any) -> Any:
        if isinstance(value, (Proxy, Tensor)) or not hasattr(value, "__array__"):
            return value
        # A graph holds no arrays, and a tensor would not take the destination's dtype as they do.
        held = as_values(value, "an array")
        return tracer.create_proxy("call_method", "numpy", (held,), {"force": True})

    function = pkgutil.resolve_name(f"torch_inplace:{public}")
    keywords = inspect.getfullargspec(function).kwonlyargs
    values, count = map_aggregate(values, recordable), len(values) - len(keywords)
    options = dict(zip(keywords, values[count:], strict=True))
    return tracer.create_proxy("call_function", function, values[:count], options)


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


def following(operator: Any, size: Any) -> Any:
    """The operator, or one that takes this `size` if `torch.jit.trace` has made that a tensor."""
    return _with_tensor_size(operator) if isinstance(size, Tensor) else operator


@functools.cache
def _with_tensor_size(operator: Any) -> Any:
    """The tracer would freeze the number, but it inlines a script, which reads it on each run."""
    parameters = dict(_torch_private.parameters(operator)) | {"size": "Tensor"}
    declared = ", ".join(f"{name}: {kind}" for name, kind in parameters.items())
    passed = ", ".join(f"{name}={'int(size)' if name == 'size' else name}" for name in parameters)
    path = operator.name().replace("::", ".")
    return torch.jit.CompilationUnit(
        f"def call({declared}):\n return torch.ops.{path}({passed})\n"
    ).call
