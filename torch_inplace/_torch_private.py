"""Every use, from Python, of a torch interface that is private.

Inductor is imported only inside functions, since it takes seconds to load.
"""

import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import (
    FunctionalTensor,
    FunctionalTensorMode,
    PythonFunctionalizeAPI,
)
from torch.utils._pytree import tree_leaves

Function = TypeVar("Function", bound=Callable[..., Any])


def parameters_after_first(operator: Any) -> str:
    """The operator's parameters but the first, as its schema spells them."""
    return str(operator._schema).split(", ", 1)[1].split(") -> ")[0]


class Functionalization:
    """The tracing pass that turns each write into a new value for the tensor written."""

    def __init__(self, mode: FunctionalTensorMode) -> None:
        self._api = PythonFunctionalizeAPI(mode)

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

    @staticmethod
    def base_of(tensor: Any) -> Tensor:
        base = tensor._inference_mode_base if torch.is_inference_mode_enabled() else tensor._base
        found: Tensor = tensor if base is None else base
        return found


def register_functionalization(operator: Any, rule: Callable[..., None]) -> None:
    """Has `rule(functionalization, *args)` trace an operator that writes its first argument."""

    def dispatch(mode: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # A subclass such as DTensor has its turn first, and calls again with what it wraps.
        plain = all(issubclass(kind, (FunctionalTensor, FakeTensor)) for kind in types)
        if plain and isinstance(args[0], FunctionalTensor):
            return rule(Functionalization(mode), *args)
        return mode.__torch_dispatch__(function, types, args, kwargs)

    torch.library.register_torch_dispatch(operator, FunctionalTensorMode, dispatch)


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


def let_inductor_write_in_place(copying: Any, in_place: Any, write: Any) -> None:
    """Has Inductor run `write` on a view of the base, where nothing needs the base's old value.

    `copying` and `in_place` take `(base, base_stride, size, stride, offset, *args)`. If Inductor
    is not loaded, it is not the back end, and this does nothing.
    """
    if "torch._inductor.compile_fx" not in sys.modules:
        return
    from torch._inductor import ir, lowering
    from torch._inductor.fx_passes.reinplace import InplaceableOp, inplaceable_ops
    from torch._inductor.virtualized import V

    if copying in inplaceable_ops:
        return

    def lower(
        base: Any,
        base_stride: Sequence[Any],
        size: Sequence[Any],
        stride: Sequence[Any],
        offset: Any,
        *args: Any,
    ) -> Any:
        base.realize()
        laid_out = ir.ExternKernel.require_exact_strides(base, base_stride)
        storage, whole = ir.as_storage_and_layout(laid_out)
        part = ir.FixedLayout(whole.device, whole.dtype, size, stride, whole.offset + offset)
        view = ir.TensorBox(ir.ReinterpretView(data=storage, layout=part))
        # Earlier reads may be waiting to be fused into their users. An opaque operator only forces
        # them out after itself, when they would see the new values.
        V.graph.mark_buffer_mutated(storage.get_name())
        lowering.fallback_handler(write, add_to_fallback_set=False)(view, *args)
        return laid_out

    lowering.register_lowering(in_place, type_promotion_kind=None)(lower)
    inplaceable_ops[copying] = InplaceableOp(in_place, 0, _keeps_results_apart)


def _keeps_results_apart(write: torch.fx.Node) -> bool:
    """Whether writing in place leaves the graph's results clear of its inputs, as in eager mode.

    By now Inductor has removed each `clone` whose source is no input, such as this write's result.
    """
    from torch._inductor.fx_utils import get_node_storage

    destination: Any = write.args[0]
    while destination.op == "call_function" and _writes_first_argument(destination.target):
        destination = destination.args[0]
    if destination.op == "call_function":
        return True

    def count_aliases(nodes: Sequence[Any]) -> int:
        storages = [get_node_storage(node) for node in nodes if isinstance(node, torch.fx.Node)]
        return storages.count(get_node_storage(write))

    graph: Any = write.graph
    returned = count_aliases(tree_leaves(graph.output_node().args))
    stores = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    is_final = count_aliases([store.args[1] for store in stores if store.args[0] is destination])
    return returned <= (_count_returned_views(destination) if is_final else 0)


def _writes_first_argument(target: Any) -> bool:
    parameters = target._schema.arguments if isinstance(target, torch._ops.OpOverload) else []
    return any(first.is_write for first in parameters[:1])


def _count_returned_views(graph_input: torch.fx.Node) -> int:
    """How many of the traced function's results are meant to share memory with this input."""
    context = torch._guards.TracingContext.try_get()
    inputs = list(graph_input.graph.find_nodes(op="placeholder"))
    if context is None or context.fw_metadata is None or graph_input not in inputs:
        return 0
    return sum(
        result.output_type.name in ("is_input", "alias_of_input")
        and result.base_idx == inputs.index(graph_input)
        for result in context.fw_metadata.output_info
    )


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
    _intercept(library, operator, subclass, lambda keys, *args: rule(*args))


def decompose_before_subclass(
    library: torch.library.Library, operator: Any, subclass: type
) -> None:
    """Keeps a composite operator from `__torch_dispatch__`, which gets it under inference_mode."""

    def decompose(keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys = keys.remove(torch._C.DispatchKey.PythonTLSSnapshot)
        return operator.redispatch(keys.remove(torch._C.DispatchKey.Python), *args, **kwargs)

    _intercept(library, operator, subclass, decompose)


def base_of_view(tensor: Tensor) -> Tensor | None:
    return tensor._base


def share_storage(a: Tensor, b: Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def is_being_traced() -> bool:
    """Unlike torch.compiler.is_compiling, this holds inside the kernels that Dynamo tries out."""
    return torch._guards.TracingContext.try_get() is not None


def runs_while_tracing(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the seconds that loading Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def traced_stack() -> list[traceback.FrameSummary]:
    """The calls that Dynamo is tracing, outermost first. Python's own stack does not hold them."""
    return list(torch._guards.TracingContext.extract_stack())
