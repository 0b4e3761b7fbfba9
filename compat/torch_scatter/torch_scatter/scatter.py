from torch_inplace.torch_scatter.scatter import *  # noqa: F403
