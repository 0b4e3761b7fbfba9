"""Has the backward pass of a compiled loop of reads and writes carry one buffer, in place."""

from typing import Any

from torch.fx import Graph, Node

from torch_inplace._compiler.nodes import aten, is_zero, ours, same, value
from torch_inplace._torch_private import all_arguments


def _is_gradient_of_read(node: Any) -> bool:
    if getattr(node, "target", None) is not ours._scatter.default or len(node.users) > 1:
        return False
    return is_zero(node.args[0]) and all_arguments(node)[2] == "add"


def collect_reads(graph: Graph) -> None:
    """Adds each read's rows straight to the gradient so far, as a collector does in eager mode.

    Autograd would scatter them into zeros of the whole tensor's size, and add those.
    """
    for total in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        if not total.meta.get("is_gradient_acc"):
            continue
        for so_far, read in (total.args, total.args[::-1]):
            if not isinstance(so_far, Node) or so_far is read or not _is_gradient_of_read(read):
                continue
            if _is_laid_out_alike(so_far, total) and _is_shaped_alike(read, total):
                total.prepend(read)
                read.update_arg(0, so_far)
                read.meta["val"] = value(total)
                read.meta.pop("eager_input_vals", None)
                total.replace_all_uses_with(read)
                graph.erase_node(total)
                break


def _is_shaped_alike(a: Any, b: Any) -> bool:
    return value(a).dtype == value(b).dtype and same(value(a).shape, value(b).shape)


def _is_laid_out_alike(a: Any, b: Any) -> bool:
    return _is_shaped_alike(a, b) and same(value(a).stride(), value(b).stride())


def gains_in_place(scatter: Any) -> bool:
    """Whether a copying `_scatter` could as well write its destination, and be the quicker."""
    return _is_laid_out_alike(scatter.args[0], scatter) and not scatter.args[2].startswith("fresh_")
