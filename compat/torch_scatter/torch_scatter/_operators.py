"""Defines `torch.ops.torch_scatter`, which TorchScript models saved with that package name."""

import torch

from torch_inplace import torch_scatter

_LIBRARY = torch.library.Library("torch_scatter", "DEF")
_PARAMETERS = {
    "scatter_{}": "Tensor index, int dim, Tensor? out, int? dim_size",
    "segment_{}_coo": "Tensor index, Tensor? out, int? dim_size",
    "segment_{}_csr": "Tensor indptr, Tensor? out",
}


def _define(name: str, signature: str, function: object) -> None:
    # No schema can say that a result is `out` only if there is one.
    _LIBRARY.define(name + signature, alias_analysis="CONSERVATIVE")
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")


_define("cuda_version", "() -> int", lambda: -1)
for _name in torch_scatter.__all__:
    _reduce = next(
        (each for each in ("sum", "mul", "mean", "min", "max") if each in _name.split("_")), ""
    )
    if _reduce or _name.startswith("gather"):
        _rest = (
            _PARAMETERS[_name.replace(_reduce, "{}")] if _reduce else "Tensor index, Tensor? out"
        )
        _result = "(Tensor, Tensor)" if _reduce in ("min", "max") else "Tensor"
        _define(_name, f"(Tensor src, {_rest}) -> {_result}", getattr(torch_scatter, _name))
