"""Every use, from Python, of a private torch interface, but for the compiler's, in `_compiler`.

The compiler is imported only inside functions, since it takes seconds to load.
"""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import (
    CppFunctionalizeAPI,
    FunctionalTensor,
    FunctionalTensorMode,
    PythonFunctionalizeAPI,
)
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import GetAttrKey, register_pytree_node, tree_leaves, tree_map_only

# The subclasses that a compiler traces with.
TRACED_TENSORS = (FakeTensor, FunctionalTensor)
DispatchMode = TorchDispatchMode
without_dispatch_modes = _disable_current_modes


def parameters_after_first(operator: Any) -> str:
    """The operator's parameters but the first, as its schema spells them."""
    return str(operator._schema).split(", ", 1)[1].split(") -> ")[0]


def parameters(operator: Any) -> list[tuple[str, str]]:
    """The name and the type of each."""
    return [(each.name, str(each.type)) for each in operator._schema.arguments]


def all_arguments(node: Any) -> list[Any]:
    """Those of a graph's call of an operator, by position and with the defaults filled in."""
    return list(named_arguments(node.target, node.args, node.kwargs).values())


def gives_tensors(operator: Any) -> bool:
    """Whether it returns one, or writes one of its arguments."""
    schema = operator._schema
    return schema.is_mutable or any("Tensor" in str(each.type) for each in schema.returns)


def named_arguments(operator: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """With the defaults filled in."""
    defaults = {each.name: each.default_value for each in operator._schema.arguments}
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def written_arguments(operator: Any, args: Any, kwargs: Any) -> list[Any]:
    given = named_arguments(operator, args, kwargs)
    return [given[each.name] for each in operator._schema.arguments if each.is_write]


def has_own_dispatch(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_tracing(kinds: Any) -> bool:
    """Whether a call on tensors of these types is recorded, or run on tensors with no values."""
    keys = torch._C._TorchDispatchModeKey
    modes = map(torch._C._get_dispatch_mode, (keys.FAKE, keys.PROXY))
    return any(modes) or any(issubclass(kind, TRACED_TENSORS) for kind in kinds)


def tensors_in(arguments: Any) -> list[Tensor]:
    """Those in nested lists and tuples. A pytree would take several times as long."""
    found = []
    for each in arguments:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, (list, tuple)):
            found += tensors_in(each)
    return found


def map_tensors(function: Callable[[Tensor], Tensor], arguments: Any) -> Any:
    return tree_map_only(Tensor, function, arguments)


def as_lazy_as(model: Tensor, tensor: Tensor) -> Tensor:
    """Gives the tensor the other's pending conjugation and negation."""
    torch._C._set_conj(tensor, model.is_conj())
    torch._C._set_neg(tensor, model.is_neg())
    return tensor


def current_autograd_node() -> Any:
    """The one that a backward pass is running on this thread, or None."""
    return torch._C._current_autograd_node()


class Functionalization:
    """The tracing pass that turns each write into a new value for the tensor written."""

    def __init__(self, mode: FunctionalTensorMode) -> None:
        self._api: Any = PythonFunctionalizeAPI(mode)

    def value_of(self, argument: Any) -> Any:
        """What a traced tensor holds now. Other arguments stand for themselves."""
        return self._api.unwrap_tensors(argument)

    def assign(self, tensor: Tensor, operator: Callable[..., Tensor], *values: Any) -> None:
        """Makes `operator(*values)` the value of `tensor`, as seen through any of its aliases."""
        with self._api.redispatch_to_next():
            value = operator(*values)
        self._api.replace(tensor, value)
        self._api.commit_update(tensor)
        self._api.sync(tensor)

    def base_of(self, tensor: Any) -> Tensor | None:
        """The tensor that this is a view of, or else itself. None if it is not to be had."""
        base = tensor._inference_mode_base if torch.is_inference_mode_enabled() else tensor._base
        found: Tensor = tensor if base is None else base
        return found


class _FunctionalizeTransform(Functionalization):
    """The same pass as torch.func.functionalize does it: in C++, and above autograd and vmap.

    Up to torch 2.13, that is also how torch.cond and its kin trace a function that writes an input.
    """

    def __init__(self) -> None:
        self._api = CppFunctionalizeAPI()

    def value_of(self, argument: Any) -> Any:
        if not (isinstance(argument, Tensor) and torch._is_functional_tensor(argument)):
            return argument
        torch._functionalize_sync(argument)
        return torch._from_functional_tensor(argument)

    def assign(self, tensor: Tensor, operator: Callable[..., Tensor], *values: Any) -> None:
        with self._api.redispatch_to_next():
            value = operator(*values)
        torch._functionalize_replace(tensor, value)
        torch._functionalize_commit_update(tensor)
        torch._functionalize_sync(tensor)

    def base_of(self, tensor: Any) -> Tensor | None:
        # A view does not tell its base here, and only the compiler has a use for one.
        value = self.value_of(tensor)
        compiled = isinstance(value, FakeTensor) and is_being_traced()
        whole = torch._is_functional_tensor_base(tensor)
        return tensor if compiled and whole and not torch.is_grad_enabled() else None


def register_functionalization(
    library: torch.library.Library, operator: Any, rule: Callable[..., None]
) -> None:
    """Has `rule(functionalization, *args)` trace an operator that writes its first argument."""

    def dispatch(mode: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # A subclass such as DTensor has its turn first, and calls again with what it wraps.
        plain = all(issubclass(kind, (FunctionalTensor, FakeTensor)) for kind in types)
        if plain and isinstance(args[0], FunctionalTensor):
            return rule(Functionalization(mode), *args)
        return mode.__torch_dispatch__(function, types, args, kwargs)

    def kernel(*args: Any) -> None:
        wrapped = [isinstance(arg, Tensor) and torch._is_functional_tensor(arg) for arg in args]
        if wrapped[0]:
            rule(_FunctionalizeTransform(), *args)
        elif any(wrapped):
            raise RuntimeError(
                "a functionalized function cannot write its own tensors into one from outside; "
                "pass the destination as an argument"
            )
        else:
            with CppFunctionalizeAPI().redispatch_to_next():
                operator(*args)

    torch.library.register_torch_dispatch(operator, FunctionalTensorMode, dispatch, lib=library)
    library.impl(operator, kernel, "Functionalize")


def decompose_writes_before_functionalization(library: torch.library.Library) -> None:
    """torch.func.functionalize refuses a composite that returns its argument, without a look."""
    composites = torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd")
    for qualified in composites:
        if qualified.startswith(f"{library.ns}::"):
            name, _, overload = qualified.partition(".")
            if torch._C._get_schema(name, overload).is_mutable:
                library.impl(qualified, functools.partial(_decompose, qualified), "Functionalize")


def _decompose(qualified_name: str, *args: Any, **kwargs: Any) -> Any:
    return torch._library.utils.lookup_op(qualified_name).decompose(*args, **kwargs)


def traced_offset(view: Tensor, base: Tensor) -> Any:
    """How many elements after `base` the view starts, or None if that is not known."""
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    if not share_storage(view, base):
        return None
    offset: Any = view.storage_offset() - base.storage_offset()
    if isinstance(offset, int):
        return offset
    if free_unbacked_symbols(offset):
        return None
    # As it stands, the graph would ask the tensors for their offsets when it runs, and Inductor
    # answers that wrongly. So it is computed afresh from the sizes and integers that it depends on.
    expression, shapes = offset.node.expr, offset.node.shape_env
    symbols = {s: shapes.create_symintnode(s, hint=None) for s in expression.free_symbols}
    return sympy_interp(PythonReferenceAnalysis, symbols, expression)


def call_when_traced(
    library: torch.library.Library, operator: Any, notice: Callable[[Any], None]
) -> None:
    """Gives `notice` the symbolic shapes, if any, whenever the operator meets fake tensors."""

    def dispatch(mode: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        notice(mode.shape_env)
        return mode.__torch_dispatch__(function, types, args, kwargs)

    torch.library.register_torch_dispatch(operator, FakeTensorMode, dispatch, lib=library)


def add_to_cache_keys(name: str, value: str | None) -> None:
    """Has this thread's compiler share graphs on disk only with those that gave the same value.

    Inductor and AOTAutograd both hash this setting, which is there to name outside code's version.
    None takes the name out again.
    """
    from torch._inductor import config

    known = config.unsafe_marked_cacheable_functions
    if known.get(name) != value:
        merged = {**known, name: value}.items()
        config.unsafe_marked_cacheable_functions = {k: v for k, v in merged if v is not None}


def operator_named(namespace: Any, name: str, suffix: str = "") -> Any:
    """As in "scatter.src". The suffix goes ahead of the overload."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(namespace, packet + suffix), overload or "default")


def forget_dispatch_of(names: list[str]) -> None:
    """The compiler's dispatcher remembers which of these ATen operators' kernels it found."""
    for name in names:
        operator_named(torch.ops.aten, name)._dispatch_cache.clear()


def is_inductor_loaded() -> bool:
    return "torch._inductor.compile_fx" in sys.modules


def _intercept(
    library: torch.library.Library, operator: Any, subclass: type, rule: Callable[..., Any]
) -> None:
    """Calls `rule(keys, *args)` beside a `subclass` tensor, at a key that plain tensors lack."""
    key = "PythonTLSSnapshot"
    usual = torch.library.get_kernel(operator, key)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        applies = any(isinstance(leaf, subclass) for leaf in tree_leaves((args, kwargs)))
        return (rule if applies else usual.call_boxed)(keys, *args, **kwargs)

    library.impl(operator, torch.compiler.disable(kernel), key, with_keyset=True)


def register_subclass_rule(
    library: torch.library.Library, operator: Any, subclass: type, rule: Callable[..., Any]
) -> None:
    """Has `rule(*args)` stand in for the operator, autograd included, beside a `subclass` tensor.

    `__torch_dispatch__` comes after autograd, so a backward pass could not learn the layout of the
    forward's arguments.
    """
    _intercept(library, operator, subclass, lambda keys, *args, **_: rule(*args))


def decompose_before_subclass(
    library: torch.library.Library,
    operator: Any,
    subclass: type,
    around: Callable[..., Any] = lambda call, *args, **kwargs: call(*args, **kwargs),
) -> None:
    """Keeps a composite operator from `__torch_dispatch__`, which gets it under inference_mode."""

    def decompose(keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys = keys.remove(torch._C.DispatchKey.PythonTLSSnapshot)
        call = functools.partial(operator.redispatch, keys.remove(torch._C.DispatchKey.Python))
        return around(call, *args, **kwargs)

    _intercept(library, operator, subclass, decompose)


def promise(condition: bool) -> None:
    """Tells a compiler what holds of a size that depends on data."""
    torch._check(condition)


def base_of_view(tensor: Tensor) -> Tensor | None:
    return tensor._base


def share_storage(a: Tensor, b: Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def is_exporting() -> bool:
    """The Dynamo of torch 2.11 takes torch.compiler.is_exporting for true in every compilation."""
    return torch.compiler._is_exporting_flag


def is_being_traced() -> bool:
    """Unlike torch.compiler.is_compiling, this holds inside the kernels that Dynamo tries out."""
    return torch._guards.TracingContext.try_get() is not None


def is_loading_values_last() -> bool:
    """Whether torch.load is reading its old format, where a tensor's values follow its holder."""
    loader = torch.serialization._legacy_load.__code__
    return any(frame.f_code is loader for frame, _ in traceback.walk_stack(None))


def register_tensor_holder(kind: type, attributes: list[str], assemble: Callable[..., Any]) -> None:
    """Has compile, export and torch.func see a `kind` as the tensors in those attributes."""

    def flatten(value: Any) -> tuple[list[Any], None]:
        return [getattr(value, name) for name in attributes], None

    def flatten_with_keys(value: Any) -> tuple[list[Any], None]:
        return [(GetAttrKey(name), getattr(value, name)) for name in attributes], None

    register_pytree_node(
        kind,
        flatten,
        lambda leaves, _: assemble(*leaves),
        serialized_type_name=f"{kind.__module__}.{kind.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )
