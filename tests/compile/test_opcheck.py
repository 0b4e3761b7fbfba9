"""torch.library.opcheck on every operator."""

import pytest
import torch
from operators import OPERATORS, recorded_calls
from torch.utils._pytree import tree_map_only

# These take no part in differentiation: they are for `out=`, or stand in graphs traced after it.
WITHOUT_GRADIENTS = ("select.out", "_view", "_view_")


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name, device):
    operator, args, kwargs = recorded_calls()[name]
    differentiable = not name.endswith(WITHOUT_GRADIENTS)

    def prepare(tensor):
        return tensor.to(device, copy=True).requires_grad_(
            differentiable and tensor.is_floating_point()
        )

    args, kwargs = tree_map_only(torch.Tensor, prepare, (args, kwargs))
    if differentiable and operator._schema.is_mutable:
        # opcheck passes leaves, which may not be written while they require grad.
        args[0].requires_grad_(False)
    torch.library.opcheck(operator, args, kwargs)
