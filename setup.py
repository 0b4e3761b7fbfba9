"""Builds the extension against the installed torch, which _build/backend.py finds."""

import runpy
import sys
from pathlib import Path

from setuptools import setup

sys.path.insert(0, str(Path(__file__).parent / "_build"))

if "sdist" in sys.argv:
    # A source archive serves every torch, and is made without one.
    version = runpy.run_path("torch_inplace/_version.py")["__version__"]
    setup(version=version, install_requires=["torch>=2.11"])
else:
    import native

    setup(**native.setup_arguments())
