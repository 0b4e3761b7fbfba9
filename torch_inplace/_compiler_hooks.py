"""Has compiled code depend on a switch. All that it uses of the compiler is private.

A setting would be tidier, but each thread has its own settings, and a user's would replace ours.
While the switch is off, every hook but the guard leaves a compilation as it was.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import guards, output_graph, reset_code_caches, source
from torch._guards import TracingContext
from torch._inductor import codecache, compile_fx, decomposition
from torch._inductor.pattern_matcher import CallFunctionVarArgs
from torch.fx import Graph, GraphModule, Node
from torch.utils import checkpoint

aten = torch.ops.aten


def install(
    is_on: Callable[[], bool],
    cache_key: Callable[[], str],
    kept_whole: Sequence[Any],
    rewrite: Callable[[GraphModule], None],
) -> None:
    """Makes the hooks, and forgets the code that was compiled without them.

    In a compilation that begins while the switch is on, Inductor does not decompose `kept_whole`,
    `rewrite` gets each graph while it still holds both passes, and `cache_key()` joins the keys of
    the caches on disk.
    """
    frames: Any = output_graph.OutputGraph
    inductor: Any = compile_fx
    keys: Any = codecache.FxGraphHashDetails
    # A torch that lacks any of these fails here, with nothing changed.
    add_guards, passes = frames.init_ambient_guards, inductor._recursive_joint_graph_passes
    describe, table = keys.__init__, decomposition.decompositions
    forget_table = decomposition.fast_random_decomps.cache_clear
    whole_process = source.GlobalStateSource()
    guards.GuardBuilder.add_python_lambda_leaf_guard_to_root  # noqa: B018

    def was_on(context: Any = None) -> bool:
        """The first answer holds for the whole compilation, whatever other threads do."""
        context = context or TracingContext.try_get()
        return is_on() if context is None else bool(vars(context).setdefault(__name__, is_on()))

    def add_our_guard(frame: Any) -> None:
        add_guards(frame)
        guard = functools.partial(_guard_on, is_on, was_on(frame.tracing_context))
        frame.guards.add(whole_process.make_guard(guard))

    def run_our_pass(*args: Any, **kwargs: Any) -> Any:
        module = passes(*args, **kwargs)
        for each in module.modules() if was_on() else ():
            if isinstance(each, GraphModule):
                rewrite(each)
        return module

    def add_our_key(details: Any, *args: Any, **kwargs: Any) -> None:
        describe(details, *args, **kwargs)
        if was_on():
            details.torch_inplace_enable = cache_key()

    def decompose_if_off(usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return NotImplemented if was_on() else usual(*args, **kwargs)

    frames.init_ambient_guards = add_our_guard
    inductor._recursive_joint_graph_passes = run_our_pass
    keys.__init__ = add_our_key
    for operator in table.keys() & kept_whole:
        table[operator] = functools.partial(decompose_if_off, table[operator])
    forget_table()
    reset_code_caches()


def _guard_on(is_on: Callable[[], bool], wanted: bool, builder: Any, _: Any) -> None:
    code = [f"torch_inplace_is_enabled() is {wanted}"]
    builder.add_python_lambda_leaf_guard_to_root(code, code, {"torch_inplace_is_enabled": is_on})


def wrap_recomputations(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """In its forward pass, each checkpoint gives `wrap` the function that it will call again.

    Checkpoints restore autocast and the random state, but have no place for anyone else's.
    """
    frames: Any = checkpoint._CheckpointFrame
    reentrant: Any = checkpoint.CheckpointFunction
    begin, forward = frames.__init__, reentrant.forward

    def begin_wrapped(frame: Any, *args: Any, **kwargs: Any) -> None:
        begin(frame, *args, **kwargs)
        frame.recompute_fn = wrap(frame.recompute_fn)

    def forward_wrapped(context: Any, function: Callable[..., Any], *args: Any) -> Any:
        return forward(context, wrap(function), *args)

    frames.__init__, reentrant.forward = begin_wrapped, staticmethod(forward_wrapped)


def spell_out_masked_puts(graph: Graph) -> None:
    """Turns the masked `index_put`, for which Inductor has a loop too, into an ordinary one."""

    def spelled_out(x: Tensor, mask: Tensor, indices: Sequence[Any], values: Tensor) -> Tensor:
        clamped: Any = [
            None if index is None else index.clamp(-size, size - 1)
            for index, size in zip(indices, x.shape, strict=False)
        ]
        return aten.index_put.default(x, clamped, torch.where(mask, values, 0), True)  # type: ignore[no-any-return]

    masked_put = aten._unsafe_masked_index_put_accumulate.default
    for node in graph.find_nodes(op="call_function", target=masked_put):
        match = CallFunctionVarArgs(masked_put).match(node)
        match.replace_by_example(spelled_out, node.args)  # type: ignore[union-attr]


def copy_to_device(node: Node, device: torch.device) -> Node:
    """Adds the copy as Inductor's own decompositions spell it, which it knows not to capture."""
    copy = node.graph.call_function(torch.ops.prims.device_put.default, (node, device))
    with node.meta["val"].fake_mode:
        copy.meta["val"] = torch.empty_like(node.meta["val"], device=device)
    return copy
