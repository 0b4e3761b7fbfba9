"""What `audit` adds to 50 training steps."""

import contextlib
from functools import partial
from typing import Any

import torch

import torch_inplace as ti
from benchmarks.models import MODELS, Made, step
from benchmarks.timing import print_header, print_row, race, show

_STEPS = 50


def _train(around: Any, made: Made) -> None:
    parameters = list(made[0].parameters())
    optimizer = torch.optim.Adam(parameters, lr=1e-4)
    with ti.enable(), around():
        for _ in range(_STEPS):
            for parameter, gradient in zip(parameters, step(*made)[1:], strict=True):
                parameter.grad = gradient
            optimizer.step()


def run(only: str, scale: float) -> None:
    print_header(f"{_STEPS} training steps", "Usual", "Audited, over usual")
    for name in ("PyG GCN", "transformers Mixtral"):
        if only in name:
            made = MODELS[name](scale)
            arounds = {"usual": contextlib.nullcontext, "audited": ti.audit}
            times = race({each: partial(_train, a, made) for each, a in arounds.items()}, 1)
            print_row([name, show(times["usual"]), f"{times['audited'] / times['usual']:.2f}"])
