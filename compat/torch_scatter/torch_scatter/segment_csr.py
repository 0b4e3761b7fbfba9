from torch_inplace.torch_scatter.segment_csr import *  # noqa: F403
