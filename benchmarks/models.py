"""Training steps of models that others wrote, with `enable` and without. Tests use them too."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_inplace as ti
from benchmarks.timing import deterministic, print_header, print_row, race, show

# A model, and its arguments.
Made = tuple[torch.nn.Module, tuple[Any, ...]]


def random_graph(scale: float) -> tuple[Tensor, Tensor]:
    """Features and edges. A few nodes have most of the edges, as in a citation graph."""
    nodes = int(20_000 * scale)
    edges = torch.randperm(nodes)[(torch.rand(2, 20 * nodes) ** 2 * nodes).long()]
    return torch.randn(nodes, 64), edges


def _graph_model(name: str, scale: float, **options: Any) -> Made:
    from torch_geometric import nn

    return getattr(nn, name)(64, 64, num_layers=2, **options), random_graph(scale)


class HandWritten(torch.nn.Module):
    """Two residual layers of weighted neighbours, in plain PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(2))

    def forward(self, x: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
        source, target = edges
        for layer in self.layers:
            x = x.index_add(0, target, layer(x)[source] * weights[:, None]).relu()
        return x


def _hand_written(scale: float) -> Made:
    x, edges = random_graph(scale)
    return HandWritten(), (x, edges, torch.rand(edges.shape[1]) / 20)


def _mixture_of_experts(scale: float) -> Made:
    from transformers import MixtralConfig, MixtralModel

    config = MixtralConfig(
        vocab_size=1000,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=1 if scale < 1 else 2,
        num_attention_heads=4,
        num_key_value_heads=4,
        num_local_experts=8,
        num_experts_per_tok=4,
        use_cache=False,
    )
    return MixtralModel(config), (torch.randint(1000, (max(int(16 * scale), 2), 128)),)


MODELS: dict[str, Callable[[float], Made]] = {
    "PyG GCN": partial(_graph_model, "GCN"),
    "PyG GAT": partial(_graph_model, "GAT", heads=4),
    "PyG GraphSAGE, mean": partial(_graph_model, "GraphSAGE"),
    "PyG GraphSAGE, max": partial(_graph_model, "GraphSAGE", aggr="max"),
    "PyG GIN": partial(_graph_model, "GIN"),
    "a layer written by hand": _hand_written,
    "transformers Mixtral": _mixture_of_experts,
}


def step(model: Any, arguments: tuple[Any, ...]) -> list[Tensor]:
    """The output and every gradient."""
    output = model(*arguments)
    output = getattr(output, "last_hidden_state", output)
    loss = (output - 1).square().mean()
    return [
        output.detach(),
        *torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True),
    ]


def distinct_results(call: Callable[[], list[Tensor]], runs: int = 8) -> int:
    return len({b"".join(each.cpu().numpy().tobytes() for each in call()) for _ in range(runs)})


def within(around: Callable[[], Any], call: Callable[[], list[Tensor]]) -> list[Tensor]:
    with around():
        return call()


def _small_calls() -> None:
    x, rows, v = torch.zeros(100, 10), torch.randint(100, (10,)), torch.randn(10, 10)
    index = rows[:, None].repeat(1, 10)
    calls = {
        "index_add_": lambda: x.index_add_(0, rows, v),
        "index_copy_": lambda: x.index_copy_(0, rows, v),
        "scatter_add_": lambda: x.scatter_add_(0, index, v),
        "x[i] = v": lambda: x.__setitem__(rows, v),
        "x[i]": lambda: x[rows],
        "index_select": lambda: x.index_select(0, rows),
    }

    def thousand(around: Callable[[], Any], call: Callable[[], object]) -> None:
        with around():
            for _ in range(1000):
                call()

    print_header("Small call", "Off", "`enable` adds")
    for name, call in calls.items():
        arounds = {"off": contextlib.nullcontext, "on": ti.enable}
        times = race(
            {state: partial(thousand, around, call) for state, around in arounds.items()}, 15
        )
        print_row(
            [
                f"`{name}`",
                show(times["off"] / 1000),
                f"{(times['on'] - times['off']) * 1000:+.1f} µs",
            ]
        )


def run(only: str, scale: float) -> None:
    _small_calls()
    titles = "`enable`", "vs stock", "vs deterministic mode", "Results in 8 runs: stock", "`enable`"
    print_header("Training step", *titles)
    arounds = {"ours": ti.enable, "stock": contextlib.nullcontext, "deterministic": deterministic}
    for name, make in MODELS.items():
        if only not in name:
            continue
        torch.manual_seed(0)
        one_step = partial(step, *make(scale))
        calls = {each: partial(within, around, one_step) for each, around in arounds.items()}
        torch.testing.assert_close(calls["ours"](), calls["stock"](), rtol=1e-3, atol=1e-4)
        times = race(calls)
        ratios = (f"{times[each] / times['ours']:.2f}x" for each in ("stock", "deterministic"))
        counts = (str(distinct_results(calls[each])) for each in ("stock", "ours"))
        print_row([name, show(times["ours"]), *ratios, *counts])
