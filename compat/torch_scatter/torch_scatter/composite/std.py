from torch_inplace.torch_scatter.composite.std import *  # noqa: F403
