"""Fast indexed writes for PyTorch that give the plain loop's result, bit for bit.

The signatures use these names:

    Values     a tensor, or a number, nested lists or a NumPy array
    Indices    integers, in a tensor, nested lists or a NumPy array
    Rows       `Indices`, one integer, or None for every row
    Number     a bool, an int, a float or a complex number
    Mode       the name of what to do with an index out of range
"""

from torch_inplace._api.convert import Mode
from torch_inplace._api.coordinates import (
    gather_nd,
    scatter_nd,
    tensor_scatter_add,
    tensor_scatter_add_,
    tensor_scatter_div,
    tensor_scatter_div_,
    tensor_scatter_max,
    tensor_scatter_max_,
    tensor_scatter_min,
    tensor_scatter_min_,
    tensor_scatter_mul,
    tensor_scatter_mul_,
    tensor_scatter_nd_add,
    tensor_scatter_nd_max,
    tensor_scatter_nd_min,
    tensor_scatter_nd_sub,
    tensor_scatter_nd_update,
    tensor_scatter_sub,
    tensor_scatter_sub_,
    tensor_scatter_update,
    tensor_scatter_update_,
)
from torch_inplace._api.groups import Groups
from torch_inplace._api.memory import concat, deep_copy, empty, empty_cache, empty_like, split
from torch_inplace._api.rows import (
    alias_inplace_add,
    alias_inplace_read,
    alias_inplace_sub,
    alias_inplace_update,
    inplace_add,
    inplace_sub,
    inplace_update,
)
from torch_inplace._api.segments import (
    segment_argmax,
    segment_argmin,
    segment_logsumexp,
    segment_reduce,
    segment_softmax,
)
from torch_inplace._api.select import select
from torch_inplace._audit.mode import audit
from torch_inplace._compiler import functionalization as _functionalization  # noqa: F401
from torch_inplace._enable import disable, enable
from torch_inplace._extension import build_info
from torch_inplace._version import __version__ as __version__

__all__ = [
    "Groups",
    "Mode",
    "alias_inplace_add",
    "alias_inplace_read",
    "alias_inplace_sub",
    "alias_inplace_update",
    "audit",
    "build_info",
    "concat",
    "deep_copy",
    "disable",
    "empty",
    "empty_cache",
    "empty_like",
    "enable",
    "gather_nd",
    "inplace_add",
    "inplace_sub",
    "inplace_update",
    "scatter_nd",
    "segment_argmax",
    "segment_argmin",
    "segment_logsumexp",
    "segment_reduce",
    "segment_softmax",
    "select",
    "split",
    "tensor_scatter_add",
    "tensor_scatter_add_",
    "tensor_scatter_div",
    "tensor_scatter_div_",
    "tensor_scatter_max",
    "tensor_scatter_max_",
    "tensor_scatter_min",
    "tensor_scatter_min_",
    "tensor_scatter_mul",
    "tensor_scatter_mul_",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_max",
    "tensor_scatter_nd_min",
    "tensor_scatter_nd_sub",
    "tensor_scatter_nd_update",
    "tensor_scatter_sub",
    "tensor_scatter_sub_",
    "tensor_scatter_update",
    "tensor_scatter_update_",
]
