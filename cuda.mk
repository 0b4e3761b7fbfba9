# The CUDA checks of docs/architecture-cuda.md. `cuda-*` need no GPU, and `gpu-*` no network.

CUDA_BUILD := build/cuda

.PHONY: cuda-check cuda-simulate cuda-compile
cuda-check: cuda-compile cuda-simulate

cuda-simulate: $(CUDA_BUILD)/simulate
	$<

cuda-compile:
	$(MAKE) pytest TORCH=$(CUDA_TORCH) NEEDS_CUDA=1 ARGS=tests/cuda

# The tests then read the very PTX that went into the library, and fail if there is none.
ifdef NEEDS_CUDA
export TORCH_INPLACE_KEPT_PTX := $(abspath $(CUDA_BUILD))/kept-$(TORCH)
export NVCC_APPEND_FLAGS := --keep --keep-dir=$(TORCH_INPLACE_KEPT_PTX)
export TORCH_CUDA_ARCH_LIST ?= 9.0
# This bypasses ccache, whose hits keep no PTX. The flag has ninja redo a build that kept none.
export PYTORCH_NVCC := nvcc -DTORCH_INPLACE_KEEPS_PTX

build: | $(TORCH_INPLACE_KEPT_PTX)
$(TORCH_INPLACE_KEPT_PTX):
	mkdir -p $@
endif

SIMULATED := $(filter-out %/radix_sort.cu,$(wildcard csrc/cuda/*.cu csrc/cuda/*.cpp)) \
	$(wildcard tests/kernels/*.cpp tests/cuda/host/*.cpp)
SIMULATED_OBJECTS := $(SIMULATED:%=$(CUDA_BUILD)/host/%.o)
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

$(CUDA_BUILD)/host/%/fiber.cpp.o: SANITIZERS :=

# tests/cuda/host comes first, so that its cuda/device.cuh hides the real one.
$(CUDA_BUILD)/host/%.o: %
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -Og -g1 -ffp-contract=off -Wall -Wextra -Werror $(SANITIZERS) \
		-Itests/cuda/host -Itests/kernels -Icsrc -MMD -MP -x c++ -c $< -o $@

$(CUDA_BUILD)/simulate: $(SIMULATED_OBJECTS)
	$(CXX) $(SANITIZERS) $^ -o $@

-include $(SIMULATED_OBJECTS:.o=.d)

GPU_PYTHON ?= python
GPU_STAGES := $(addprefix gpu-,build bits segments streams self-test graphs table memcheck racecheck bench models sweep)

.PHONY: gpu-check gpu-present $(GPU_STAGES)
gpu-check: gpu-present
	$(GPU_PYTHON) tests/cuda/stages.py

$(GPU_STAGES): gpu-%: gpu-present
	$(GPU_PYTHON) tests/cuda/stages.py $*

# Without a GPU, every test would skip and the stage would pass.
gpu-present:
	@$(GPU_PYTHON) -c "import torch; torch.cuda.is_available() or exit('torch sees no GPU')"
