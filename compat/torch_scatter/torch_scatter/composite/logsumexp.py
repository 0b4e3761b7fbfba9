from torch_inplace.torch_scatter.composite.logsumexp import *  # noqa: F403
