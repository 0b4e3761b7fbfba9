"""Every function of torch's that we replace, each with its reason and the versions that need it.

None changes the code of a compilation that uses neither our operators nor `enable`. Settings would
not do: each thread has its own, and a user's replace ours. Only the compiler imports this module.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo import guards, output_graph, reset_code_caches, source
from torch._guards import TracingContext
from torch._inductor import codecache, compile_fx, decomposition, scheduler
from torch._inductor.dependencies import StarDep, WeakDep
from torch._inductor.fx_passes import joint_graph, post_grad, reinplace
from torch._inductor.virtualized import V
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch.utils import checkpoint
from torch.utils._ordered_set import OrderedSet

from torch_inplace._compiler import aliases, copies, in_place, loops, overlaps
from torch_inplace._extension import C

_Function = Callable[..., Any]
aten = torch.ops.aten


def _wrap(owner: Any, name: str, wrapper: _Function) -> None:
    """Calls `wrapper(usual, *args)` in place of the usual function."""
    usual = getattr(owner, name)

    @functools.wraps(usual)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(usual, *args, **kwargs)

    setattr(owner, name, call)


def _mend(owner: Any, name: str, wrapper: _Function) -> None:
    """A later torch that has dropped the faulty function needs no mend of it."""
    if hasattr(owner, name):
        _wrap(owner, name, wrapper)


@functools.cache
def mend_inductor() -> None:
    """For the faults of torch 2.11 to 2.14 that `copies` and `in_place` describe.

    Inductor has no other hook for a pass that every compilation runs, so `loops` comes in here too.
    """

    def note_and_remove_copies(usual: _Function, graph: Graph) -> Any:
        # The notes go on every graph, since `enable` puts its operators in later.
        aliases.note_owners(graph)
        loops.collect_reads(graph)
        return usual(graph)

    def remove_identities(usual: _Function, module: GraphModule, *constants: Any) -> None:
        # This runs before `enable` puts its operators in.
        if aliases.holds_ours(module) or C.switch.is_on():
            constants = tuple(map(copies.those_that_keep_strides, constants))
        usual(module, *constants)

    def restore_copies_and_make_in_place(usual: _Function, *args: Any) -> None:
        graph = args[-1]
        if not aliases.holds_ours(graph.owning_module):
            usual(*args)
            return
        copies.restore_copies(graph)
        usual(*args)
        copies.copy_viewed_sources(graph)

    def may_fuse_in_step(usual: _Function, *args: Any) -> bool:
        return bool(usual(*args)) and (
            in_place.reads_in_step(*args) or not aliases.holds_ours(V.graph.module)
        )

    def reshape_and_keep_order(usual: _Function, node: Any, *args: Any, **kwargs: Any) -> None:
        # Up to torch 2.13, a loop that is reshaped for fusion forgets the writes that it must
        # follow, each of which renamed a buffer. In 2.11 it forgets the earlier reads too.
        earlier = [each for each in node.read_writes.reads if isinstance(each, StarDep | WeakDep)]
        usual(node, *args, **kwargs)
        if aliases.holds_ours(V.graph.module):
            reads = node.read_writes.with_read(OrderedSet(earlier))
            node.set_read_writes(reads.rename(node.mutation_renames))

    def is_safe(usual: Callable[[Node], bool], write: Node) -> bool:
        module = write.graph.owning_module
        return usual(write) and (not aliases.holds_ours(module) or in_place.is_safe_in_place(write))

    _mend(joint_graph, "remove_no_ops", remove_identities)
    _mend(post_grad, "remove_noop_ops", note_and_remove_copies)
    _mend(post_grad, "reinplace_inplaceable_ops", restore_copies_and_make_in_place)
    _mend(scheduler.Scheduler, "fusable_weak_dep", may_fuse_in_step)
    _mend(scheduler.SchedulerNode, "recompute_size_and_body", reshape_and_keep_order)
    writes = aten.index_put.default, aten._unsafe_index_put.default, reinplace._generalized_scatter
    for write in reinplace.inplaceable_ops.keys() & writes:
        entry = reinplace.inplaceable_ops[write]
        check = functools.partial(is_safe, entry.extra_check)
        reinplace.inplaceable_ops[write] = dataclasses.replace(entry, extra_check=check)


def allow_repeated_masks(shapes: ShapeEnv) -> None:
    """Lets `f(i[v > 0], v[v > 0])` compile for training, in the compilation that has these shapes.

    Each mask's count gets a symbol, and the masks are then merged. On finding two symbols for one
    count, torch 2.13 fails an assertion, and 2.14 keeps the one that nothing defines.
    """
    _shapes_with_repeated_masks().add(shapes)


@functools.cache
def _shapes_with_repeated_masks() -> weakref.WeakSet[ShapeEnv]:
    ours: weakref.WeakSet[ShapeEnv] = weakref.WeakSet()

    def rename_or_equate(usual: _Function, shapes: ShapeEnv, fresh: Any, original: Any) -> None:
        taken = shapes.replacements.get(fresh) if shapes in ours else None
        if taken is None or not all(
            free_unbacked_symbols(shapes.replace(each)) for each in (taken, original)
        ):
            usual(shapes, fresh, original)
        elif shapes.replace(original) != shapes.replace(taken):
            shapes._set_replacement(original, taken, "one mask")

    _mend(ShapeEnv, "_rename_unbacked_to", rename_or_equate)
    return ours


def follow_switch(
    is_on: Callable[[], bool],
    cache_key: Callable[[], str],
    kept_whole: Sequence[Any],
    rewrite: Callable[[GraphModule], None],
) -> None:
    """Has compiled code depend on a switch, for which no release of torch has a hook.

    In a compilation that begins while the switch is on, Inductor does not decompose `kept_whole`,
    `rewrite` gets each graph while it still holds both passes, and `cache_key()` joins the keys of
    the caches on disk. While it is off, only a guard on each frame remains. These are no mends, so
    a torch that lacks a target is an AttributeError.
    """
    whole_process = source.GlobalStateSource()
    guards.GuardBuilder.add_python_lambda_leaf_guard_to_root  # noqa: B018

    def was_on(context: Any = None) -> bool:
        """The first answer holds for the whole compilation, whatever other threads do."""
        context = context or TracingContext.try_get()
        return is_on() if context is None else bool(vars(context).setdefault(__name__, is_on()))

    def begin_frame(usual: _Function, frame: Any, *args: Any, **kwargs: Any) -> None:
        usual(frame, *args, **kwargs)
        on = was_on(frame.tracing_context)
        frame.guards.add(whole_process.make_guard(functools.partial(_guard_on, is_on, on)))
        if on and not frame.export:
            overlaps.guard_overlapping_inputs(frame)

    def run_passes(usual: _Function, *args: Any, **kwargs: Any) -> Any:
        module = usual(*args, **kwargs)
        for each in module.modules() if was_on() else ():
            if isinstance(each, GraphModule):
                rewrite(each)
        return module

    def describe_for_cache(usual: _Function, details: Any, *args: Any, **kwargs: Any) -> None:
        usual(details, *args, **kwargs)
        if was_on():
            details.torch_inplace_enable = cache_key()

    def decompose_if_off(usual: _Function, *args: Any, **kwargs: Any) -> Any:
        return NotImplemented if was_on() else usual(*args, **kwargs)

    _wrap(compile_fx, "_recursive_joint_graph_passes", run_passes)
    _wrap(codecache.FxGraphHashDetails, "__init__", describe_for_cache)
    _wrap(output_graph.OutputGraph, "__init__", begin_frame)
    table = decomposition.decompositions
    for operator in table.keys() & kept_whole:
        table[operator] = functools.partial(decompose_if_off, table[operator])
    decomposition.fast_random_decomps.cache_clear()
    reset_code_caches()


def _guard_on(is_on: Callable[[], bool], wanted: bool, builder: Any, _: Any) -> None:
    code = [f"torch_inplace_is_enabled() is {wanted}"]
    builder.add_python_lambda_leaf_guard_to_root(code, code, {"torch_inplace_is_enabled": is_on})


def wrap_recomputations(wrap: Callable[[_Function], _Function]) -> None:
    """In its forward pass, each checkpoint gives `wrap` the function that it will call again.

    In every release, a checkpoint restores autocast and the random state, but nobody else's.
    """

    def begin(usual: _Function, frame: Any, *args: Any, **kwargs: Any) -> None:
        usual(frame, *args, **kwargs)
        frame.recompute_fn = wrap(frame.recompute_fn)

    def forward(usual: _Function, context: Any, function: _Function, *args: Any) -> Any:
        return usual(context, wrap(function), *args)

    _wrap(checkpoint._CheckpointFrame, "__init__", begin)
    _wrap(checkpoint.CheckpointFunction, "forward", forward)
