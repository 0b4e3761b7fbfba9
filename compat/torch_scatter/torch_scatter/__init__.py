"""A stand-in for torch_scatter 2.1.2, whose functions are those of torch_inplace.torch_scatter."""

# Importing a submodule binds its name, which three of the functions share. So these come first.
from torch_scatter import _operators, composite, scatter, segment_coo, segment_csr, utils  # noqa: F401, I001

from torch_inplace.torch_scatter import *  # noqa: F403
from torch_inplace.torch_scatter import __all__ as __all__, __version__ as __version__

cuda_version = -1
