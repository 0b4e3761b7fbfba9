from torch_inplace.torch_scatter.composite.softmax import *  # noqa: F403
