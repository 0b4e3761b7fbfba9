from torch_inplace.torch_scatter.composite import *  # noqa: F403
