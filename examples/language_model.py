"""Trains a small recurrent language model on the bytes of a text file.

A gated recurrence fills a buffer of states. Its prediction is mixed with a pointer, which copies
bytes that followed similar states earlier in the window. The same model is also written with stock
PyTorch operators, to check the first step and to compare times.
"""

import argparse
import math
import pydoc_data.topics
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import torch_inplace as ti

VOCABULARY = 256
# Blank lines become this byte, at which the model forgets what came before.
PARAGRAPH = b"\0"


class Model(nn.Module):
    """The four methods after `loss` are the indexed operations."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(VOCABULARY, 2 * width) / 2)
        self.start = nn.Parameter(torch.zeros(width))
        self.recurrence = nn.Linear(width, 2 * width)
        self.query = nn.Linear(width, width)
        self.output = nn.Linear(width, VOCABULARY + 1)

    def forward(self, tokens: Tensor) -> Tensor:
        """From [time, batch] bytes to [time, batch, vocabulary] probabilities of the next ones."""
        steps, batch = tokens.shape
        state = start = self.start.expand(batch, -1)
        states = start.new_empty(steps, *start.shape)
        restarts = tokens == PARAGRAPH[0]
        for step, embedded in enumerate(self.look_up(self.embedding, tokens[..., None])):
            state = self.choose(restarts[step], start, state)
            gate, candidate = (embedded + self.recurrence(state)).chunk(2, dim=1)
            state = torch.lerp(state, candidate.tanh(), gate.sigmoid())
            self.store(states, step, state)

        # Each step may point at any earlier one, and so at the byte that followed it.
        scores = torch.einsum("tbw,sbw->tbs", self.query(states), states[:-1])
        ahead = torch.full((steps, steps - 1), -math.inf).triu()[:, None]
        logits = self.output(states)
        pointer = torch.cat([logits[..., :1], scores / math.sqrt(len(self.start)) + ahead], 2)
        keep, copied = pointer.softmax(2).split([1, steps - 1], dim=2)
        followers = tokens[1:].T.expand(steps, -1, -1)
        return self.add_at(keep * logits[..., 1:].softmax(2), followers, copied)

    def loss(self, window: Tensor) -> Tensor:
        probabilities = self(window[:-1]).flatten(0, 1)
        targets = torch.stack([torch.arange(len(probabilities)), window[1:].flatten()], dim=1)
        return -self.look_up(probabilities, targets).log().mean()

    def look_up(self, table: Tensor, coordinates: Tensor) -> Tensor:
        return ti.gather_nd(table, coordinates)

    def choose(self, rows: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        return ti.select(rows, chosen, otherwise)

    def store(self, buffer: Tensor, step: int, state: Tensor) -> None:
        ti.alias_inplace_update(buffer, step, state)

    def add_at(self, probabilities: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        starts = torch.arange(0, probabilities.numel(), VOCABULARY).view(*tokens.shape[:2], 1)
        places = (starts + tokens)[..., None]
        return ti.tensor_scatter_add(probabilities.flatten(), places, weights).view_as(
            probabilities
        )


class StockModel(Model):
    def look_up(self, table: Tensor, coordinates: Tensor) -> Tensor:
        if coordinates.shape[-1] == 1:
            return nn.functional.embedding(coordinates[..., 0], table)
        return table[coordinates.unbind(-1)]

    def choose(self, rows: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        return torch.where(rows[:, None], chosen, otherwise)

    def store(self, buffer: Tensor, step: int, state: Tensor) -> None:
        buffer[step] = state

    def add_at(self, probabilities: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
        return probabilities.scatter_add(2, tokens, weights)


def trainer(model: Model, compiled: bool) -> Callable[[Tensor], float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-3)
    loss_of = torch.compile(model.loss, fullgraph=True) if compiled else model.loss

    def step(window: Tensor) -> float:
        optimizer.zero_grad()
        loss = loss_of(window)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step


@torch.no_grad()
def sample(model: Model, prompt: Tensor, length: int) -> str:
    tokens = prompt
    for _ in range(length):
        probabilities = model(tokens[-len(prompt) :, None])[-1, 0]
        tokens = torch.cat([tokens, torch.multinomial(probabilities**1.5, 1)])
    return bytes(tokens.tolist()).replace(PARAGRAPH, b"\n\n").decode(errors="replace")


def read_tokens(parser: argparse.ArgumentParser, path: Path | None, context: int) -> Tensor:
    try:
        text = (
            path.read_bytes() if path else "\n\n".join(pydoc_data.topics.topics.values()).encode()
        )
    except OSError as error:
        parser.error(str(error))
    text = text.replace(b"\r\n", b"\n").replace(b"\n\n", PARAGRAPH)
    if len(text) <= context:
        parser.error(f"the text has {len(text)} bytes, but a window needs {context + 1}")
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="by default, Python's own help topics")
    parser.add_argument("--seconds", type=float, default=50, help="how long to train")
    parser.add_argument("--context", type=int, help="bytes in a window: 96, or 16 with --compile")
    parser.add_argument(
        "--compile", action="store_true", help="run both models under torch.compile"
    )
    args = parser.parse_args()
    # The compiler unrolls the recurrence, so its time grows with the window.
    context = max(2, args.context or (16 if args.compile else 96))
    tokens = read_tokens(parser, args.text, context)

    def windows() -> Tensor:
        starts = torch.randint(len(tokens) - context, (32,))
        return tokens[torch.arange(context + 1)[:, None] + starts].long()

    torch.manual_seed(0)
    model, stock = Model(width=128), StockModel(width=128)
    stock.load_state_dict(model.state_dict())
    steps = {
        "torch_inplace": trainer(model, args.compile),
        "stock PyTorch": trainer(stock, args.compile),
    }
    print(f"{len(tokens):,} bytes of text{'; compiling' * args.compile}", flush=True)
    window = windows()
    first_loss, stock_loss = (step(window) for step in steps.values())
    torch.testing.assert_close(first_loss, stock_loss, rtol=1e-4, atol=0)
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=1e-5)
    print(f"step     1  loss {first_loss:.3f}, and the same gradients as stock PyTorch")

    count, began = 1, time.perf_counter()
    for tenth in range(1, 11):
        losses: list[float] = []
        while not losses or time.perf_counter() - began < args.seconds * tenth / 10:
            losses.append(steps["torch_inplace"](windows()))
        count += len(losses)
        print(f"step {count:5}  loss {statistics.mean(losses):.3f}  {tenth * 10:3}%", flush=True)
    print(f"\n{sample(model, windows()[1:, 0], 300)}\n")

    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(15):
        for name, step in steps.items():
            window, began = windows(), time.perf_counter()
            step(window)
            times[name].append(time.perf_counter() - began)
    for name, each in times.items():
        print(f"{name}: {statistics.median(each) * 1e3:.1f} ms a step")


if __name__ == "__main__":
    main()
