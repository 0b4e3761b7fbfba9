"""What the GPU tests run."""

import torch_inplace as ti


def every_kernel(x, indices, updates, mode):
    ti.alias_inplace_update(x, indices, updates, mode=mode)
    ti.alias_inplace_add(x, indices, updates, mode=mode)
    read = ti.alias_inplace_read(x, indices, mode=mode)
    return ti.select(updates > 0, read, updates)
