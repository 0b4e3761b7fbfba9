"""Generates text with a Hugging Face model whose static key-value cache is written in place.

The position is a tensor, so one compiled graph serves every step. The mode is "drop", so a step on
a GPU needs no synchronisation and a CUDA graph can capture it. The tokens are checked against
those from the library's own static cache.
"""

import argparse
import time
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.cache_utils import Cache, StaticLayer

import torch_inplace as ti


class InPlaceLayer(StaticLayer):
    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Appends [batch, heads, tokens, width] states, and returns the whole cache."""
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        positions = self.cumulative_length + torch.arange(keys.shape[2], device=keys.device)
        self.cumulative_length.add_(keys.shape[2])
        return (
            ti.alias_inplace_update(self.keys, positions, keys, dim=2, mode="drop"),
            ti.alias_inplace_update(self.values, positions, values, dim=2, mode="drop"),
        )


@torch.no_grad()
def generate(
    model: Any, layer: type[StaticLayer], prompt: Tensor, count: int, compiled: bool
) -> tuple[list[int], float]:
    """The `count` likeliest next tokens, and the median seconds that one of them took."""
    length = prompt.shape[1] + count
    cache = Cache(layers=[layer(length) for _ in range(model.config.num_hidden_layers)])

    def step(tokens: Tensor) -> Tensor:
        return model(tokens, cache=cache).logits[:, -1:].argmax(2)

    # The prompt allocates the cache, and has a shape of its own, so it is never compiled.
    tokens, times = [step(prompt)], []
    decode = torch.compile(step, fullgraph=True) if compiled else step
    for _ in range(count - 1):
        began = time.perf_counter()
        tokens.append(decode(tokens[-1]))
        times.append(time.perf_counter() - began)
    assert cache.get_seq_length() == length - 1, "the model did not use the cache"
    return torch.cat(tokens, 1)[0].tolist(), sorted(times)[len(times) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The old lighthouse keeper opened the door")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--small", action="store_true", help="fewer tokens and one compilation")
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model).eval()
    prompt = tokenizer(args.prompt, return_tensors="pt").input_ids
    count = 8 if args.small else 48
    if not 0 < prompt.shape[1] <= model.config.max_position_embeddings - count:
        parser.error("the prompt is empty, or too long for the model")

    runs = {
        "stock PyTorch, eager": (StaticLayer, False),
        "torch_inplace, eager": (InPlaceLayer, False),
        "torch_inplace, compiled": (InPlaceLayer, True),
    }
    if not args.small:
        runs["stock PyTorch, compiled"] = StaticLayer, True
    texts = []
    for name, (layer, compiled) in runs.items():
        tokens, seconds = generate(model, layer, prompt, count, compiled)
        print(f"{name}: {seconds * 1e3:.1f} ms a token", flush=True)
        texts.append(tokens)
        torch.testing.assert_close(tokens, texts[0])
    print(f"\n{args.prompt}{tokenizer.decode(texts[0])}\n\nThe tokens agree.")


if __name__ == "__main__":
    main()
