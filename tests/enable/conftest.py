import pytest

import torch_inplace as ti


@pytest.fixture(autouse=True)
def left_off():
    yield
    ti.disable()
