from torch_inplace.torch_scatter.utils import *  # noqa: F403
