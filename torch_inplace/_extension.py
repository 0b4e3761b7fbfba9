"""Loads the compiled extension and gives its operators their fake kernels."""

import importlib
from typing import Any

import torch

C: Any = importlib.import_module("torch_inplace._C")
ops: Any = torch.ops.torch_inplace

for _name, _kernel in vars(C.fake).items():
    if not _name.startswith("__"):
        torch.library.register_fake(f"torch_inplace::{_name}", _kernel)
