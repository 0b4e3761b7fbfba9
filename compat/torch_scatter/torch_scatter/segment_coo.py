from torch_inplace.torch_scatter.segment_coo import *  # noqa: F403
