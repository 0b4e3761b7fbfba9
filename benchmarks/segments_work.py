"""Graphs, and the five kinds of work on them that the segments benchmark times."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

import torch_inplace as ti

Results = tuple[Tensor, ...]
Spelling = Callable[[], Results]

_EDGES_PER_NODE = 10


def _uniform(nodes: int, edges: int) -> Tensor:
    return torch.randint(nodes, (edges,))


def _power_law(nodes: int, edges: int) -> Tensor:
    """The node of rank r has edges in proportion to 1 / r, and hubs are not neighbours."""
    ranks = ((nodes + 1) ** torch.rand(edges, dtype=torch.float64)).long() - 1
    return torch.randperm(nodes)[ranks.clamp(max=nodes - 1)]


SHAPES = {"uniform": _uniform, "power law": _power_law}


class Graph:
    """Edges in random order, and all that anyone may prepare from them beforehand."""

    def __init__(self, shape: str, edges: int) -> None:
        self.edges, self.nodes = edges, max(1, edges // _EDGES_PER_NODE)
        self.source, self.target = (SHAPES[shape](self.nodes, edges) for _ in range(2))
        self.order = self.target.argsort(stable=True)
        counts = self.target.bincount(minlength=self.nodes)
        self.offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])

    @cached_property
    def sources(self) -> ti.Groups:
        return ti.Groups(self.source, self.nodes)

    @cached_property
    def targets(self) -> ti.Groups:
        return ti.Groups(self.target, self.nodes)


@dataclass
class Contest:
    ours: Spelling
    rivals: Mapping[str, Spelling]
    # Raises unless our results, and those of the rival with this name, are right.
    check: Callable[[Results, str, Results], None]


def _assert_near(found: Tensor, expected: Tensor, name: str) -> None:
    """Sums in another order differ by a rounding of the largest."""
    error, size = (found - expected).abs_().max(), expected.abs().max()
    assert found.shape == expected.shape, name
    assert error <= 1e-3 * size + 1e-6, f"{name} is off by {error}"


def _with_gradients(
    forward: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor
) -> Callable[[], Results]:
    leaves = [each.detach().requires_grad_() for each in inputs]

    def step() -> Results:
        result = forward(*leaves)
        return result.detach(), *torch.autograd.grad(result, leaves, gradient)

    return step


def _spread(index: Tensor, width: int) -> Tensor:
    return index[:, None].expand(-1, width)


def _weighted_sum(graph: Graph, width: int, prepared: bool) -> Contest:
    x, gradient = torch.randn(2, graph.nodes, width)
    weights = torch.randn(graph.edges)
    source, offsets = graph.source[graph.order], graph.offsets

    def ours(x: Tensor, w: Tensor) -> Tensor:
        if prepared:
            return ti.segment_reduce(x, graph.targets, source=graph.sources, weights=w)
        return ti.segment_reduce(x, graph.target, graph.nodes, source=graph.source, weights=w)

    def scatter(source: Tensor, target: Tensor) -> Callable[..., Tensor]:
        index = _spread(target, width)
        return lambda x, w: torch.zeros_like(x).scatter_add_(
            0, index, w[:, None] * x.index_select(0, source)
        )

    def bag(x: Tensor, w: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            source, x, offsets, mode="sum", per_sample_weights=w, include_last_offset=True
        )

    def segments(x: Tensor, w: Tensor) -> Tensor:
        messages = w[:, None] * x.index_select(0, source)
        return torch.segment_reduce(messages, "sum", offsets=offsets, unsafe=True)

    if prepared:
        # PyTorch gets its edges sorted, and even their weights, which ours does not.
        w = weights[graph.order]
        shape = (graph.nodes, graph.nodes)
        matrix = torch.sparse_csr_tensor(offsets, source, w, shape, check_invariants=False)
        by_target = scatter(source, graph.target[graph.order])
        rivals = {
            "scatter_add_": _with_gradients(by_target, gradient, x, w),
            "embedding_bag": _with_gradients(bag, gradient, x, w),
            "segment_reduce": _with_gradients(segments, gradient, x, w),
            "sparse.mm": _with_gradients(
                lambda x, matrix: torch.sparse.mm(matrix, x, "sum"), gradient, x, matrix
            ),
        }
    else:
        as_given = scatter(graph.source, graph.target)
        rivals = {"scatter_add_": _with_gradients(as_given, gradient, x, weights)}

    def check(ours: Results, name: str, theirs: Results) -> None:
        of_weights = theirs[2].values() if theirs[2].is_sparse_csr else theirs[2]
        _assert_near(ours[0], theirs[0], name)
        _assert_near(ours[1], theirs[1], name)
        _assert_near(ours[2][graph.order] if prepared else ours[2], of_weights, name)

    return Contest(_with_gradients(ours, gradient, x, weights), rivals, check)


def _add(graph: Graph, width: int) -> Contest:
    messages = torch.randn(graph.edges, width)
    expected = torch.zeros(graph.nodes, width).index_add_(0, graph.target, messages)
    x = torch.zeros_like(expected)

    def add(index: Tensor | ti.Groups) -> Spelling:
        return lambda: (ti.alias_inplace_add(x, index, messages),)

    def check(_ours: Results, name: str, _theirs: Results) -> None:
        # Timed calls all add to one tensor, so each is checked from zero.
        for index in (graph.targets, graph.target):
            x.zero_()
            _assert_near(add(index)()[0], expected, name)

    return Contest(add(graph.targets), {"plain index": add(graph.target)}, check)


def _softmax(graph: Graph, width: int) -> Contest:
    scores, gradient = torch.randn(2, graph.edges, width)
    index = _spread(graph.target, width)

    def composition(scores: Tensor) -> Tensor:
        zeros = scores.new_zeros(graph.nodes, width)
        largest = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
        terms = (scores - largest.index_select(0, graph.target)).exp()
        return terms / zeros.scatter_add_(0, index, terms).index_select(0, graph.target)

    def ours(scores: Tensor) -> Tensor:
        return ti.segment_softmax(scores, graph.targets)

    def check(ours: Results, name: str, theirs: Results) -> None:
        for found, expected in zip(ours, theirs, strict=True):
            _assert_near(found, expected, name)

    rivals = {"composition": _with_gradients(composition, gradient, scores)}
    return Contest(_with_gradients(ours, gradient, scores), rivals, check)


def _argmax(graph: Graph, width: int) -> Contest:
    values = torch.randn(graph.edges, width)
    index = _spread(graph.target, width)

    def check(ours: Results, name: str, theirs: Results) -> None:
        expected = torch.zeros(graph.nodes, width)
        expected.scatter_reduce_(0, index, values, "amax", include_self=False)
        chosen = values.gather(0, ours[0].clamp(min=0)).masked_fill_(ours[0] < 0, 0)
        assert torch.equal(chosen, expected) and torch.equal(theirs[0], expected), name

    return Contest(
        lambda: (ti.segment_argmax(values, graph.targets),),
        {"max": lambda: (ti.segment_reduce(values, graph.targets, reduce="amax"),)},
        check,
    )


@dataclass
class Work:
    make: Callable[[Graph, int], Contest]
    against: str
    target: float  # for the rival's time over ours


WORK = {
    "weighted sum, two Groups": Work(
        lambda graph, width: _weighted_sum(graph, width, True), "the best stock spelling", 4
    ),
    "weighted sum, plain indices": Work(
        lambda graph, width: _weighted_sum(graph, width, False),
        "gather, multiply and `scatter_add_`",
        2,
    ),
    "add with a Groups": Work(_add, "our add with a plain index", 1.5),
    "softmax": Work(_softmax, "max, exp, sum and divide", 3),
    "argmax": Work(_argmax, "our max", 1 / 1.3),
}
