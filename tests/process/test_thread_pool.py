"""The kernels run on torch's own threads, whichever compiler built them."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from isolation import isolated

import torch_inplace as ti


def threads():
    return set(os.listdir("/proc/self/task"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@isolated
def test_a_large_call_starts_the_threads_that_torch_then_uses():
    torch.set_num_threads(3)
    # NumPy makes the arguments, so that torch's pool has not started.
    x, v = (torch.from_numpy(np.ones((4096, 256), np.float32)) for _ in range(2))
    rows = torch.from_numpy(np.arange(4096))
    before = threads()
    ti.alias_inplace_add(x, rows, v)
    pool = threads() - before
    assert len(pool) == 2
    assert x.add_(1).eq(3).all()
    assert threads() - before == pool


def test_no_source_relies_on_the_compilers_openmp():
    # The build has no -fopenmp, so these would silently run on one thread.
    inline = re.compile(r"\bat::parallel_(for|reduce)\(|#\s*pragma omp")
    sources = list((Path(__file__).parents[2] / "csrc").rglob("*.*"))
    assert sources
    assert [path.name for path in sources if inline.search(path.read_text("utf-8"))] == []
