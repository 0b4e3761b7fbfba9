"""A recursive network over the syntax tree of a Python module, one node at a time.

Each step reads its children's states from a buffer, by index, and writes its own. Stock PyTorch
copies the whole buffer's gradient at every step of the backward pass; here a step costs its rows.
"""

import argparse
import ast
import inspect
import time
from collections.abc import Callable

import torch
from torch import Tensor

import torch_inplace as ti

Tree = list[tuple[int, Tensor]]  # each node's kind and its children's positions, children first


def syntax_tree(source: str, most_nodes: int) -> Tree:
    tree: Tree = []
    kinds: dict[type, int] = {}

    def visit(node: ast.AST) -> int:
        children = [visit(child) for child in ast.iter_child_nodes(node)]
        kind = kinds.setdefault(type(node), len(kinds))
        tree.append((kind, torch.tensor(children, dtype=torch.int64)))
        return len(tree) - 1

    visit(ast.parse(source))
    return tree[:most_nodes]


def encode(
    tree: Tree,
    embedding: Tensor,
    weight: Tensor,
    read: Callable[[Tensor, Tensor], Tensor],
    write: Callable[[Tensor, int, Tensor], object],
) -> Tensor:
    states, inputs = weight.new_zeros(len(tree), len(weight)), embedding.unbind()
    for position, (kind, children) in enumerate(tree):
        write(states, position, torch.tanh(inputs[kind] + read(states, children).sum(0) @ weight))
    return states


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=8000, help="the most nodes to take")
    nodes = parser.parse_args().nodes
    tree = syntax_tree(inspect.getsource(argparse), nodes)
    torch.manual_seed(0)
    embedding = torch.randn(1 + max(kind for kind, _ in tree), 128, requires_grad=True)
    weight = (torch.randn(128, 128) / 32).requires_grad_()

    gradients = []
    print(f"{len(tree):,} nodes")
    for name, read, write in [
        ("torch_inplace", ti.alias_inplace_read, ti.alias_inplace_update),
        ("stock PyTorch", Tensor.__getitem__, Tensor.__setitem__),
    ]:
        began = time.perf_counter()
        loss = encode(tree, embedding, weight, read, write).square().mean()
        gradients.append(torch.autograd.grad(loss, [embedding, weight]))
        print(f"{name}: {(time.perf_counter() - began) * 1e3:.0f} ms, forward and backward")
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-7)
    print("The gradients agree.")


if __name__ == "__main__":
    main()
