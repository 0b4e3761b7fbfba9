import pytest
import torch

from torch_inplace._extension import C


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(params=["baseline", "avx2"])
def instruction_set(request):
    before = C.instruction_set()
    if not C.use_instruction_set(request.param):
        pytest.skip(f"this processor lacks {request.param}")
    yield request.param
    C.use_instruction_set(before)
