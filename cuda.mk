# The CUDA checks, which docs/cuda.md describes. `cuda-*` need no GPU, and `gpu-*` no network.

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
	$(filter-out %/segment_case.cpp %/test_segments.cpp %/test_group.cpp, \
		$(wildcard tests/kernels/*.cpp tests/cuda/host/*.cpp))
SIMULATED_OBJECTS := $(SIMULATED:%=$(CUDA_BUILD)/host/%.o)
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

$(CUDA_BUILD)/host/%/fiber.cpp.o: SANITIZERS :=

# tests/cuda/host comes first, so that its cuda/device.cuh hides the real one.
$(CUDA_BUILD)/host/%.o: %
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 -g1 -ffp-contract=off -Wall -Wextra -Werror $(SANITIZERS) \
		-Itests/cuda/host -Itests/kernels -Icsrc -MMD -MP -x c++ -c $< -o $@

$(CUDA_BUILD)/simulate: $(SIMULATED_OBJECTS)
	$(CXX) $(SANITIZERS) $^ -o $@

-include $(SIMULATED_OBJECTS:.o=.d)

GPU_PYTHON ?= python
GPU_PYTEST = $(GPU_PYTHON) -m pytest -q
GPU_STAGES := gpu-build gpu-table gpu-bits gpu-streams gpu-graphs gpu-memcheck gpu-racecheck \
	gpu-bench

.PHONY: gpu-check gpu-present $(GPU_STAGES)
gpu-check: gpu-present
	$(MAKE) gpu-build
	$(MAKE) -j1 --keep-going $(filter-out gpu-build,$(GPU_STAGES))

# Without a GPU, every test would skip and the stage would pass.
$(GPU_STAGES): gpu-present
gpu-present:
	@$(GPU_PYTHON) -c "import torch; torch.cuda.is_available() or exit('torch sees no GPU')"

gpu-build:
	$(GPU_PYTHON) setup.py build_ext --inplace

gpu-table:
	$(GPU_PYTEST) tests --ignore=tests/cuda -k cuda

gpu-bits gpu-streams gpu-graphs: gpu-%:
	$(GPU_PYTEST) tests/cuda/test_gpu_$*.py

# With torch's cache off, each tensor is an allocation of its own, whose bounds the tool knows.
gpu-memcheck gpu-racecheck: gpu-%:
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $* --error-exitcode 1 \
		--kernel-name kns=torch_inplace --kernel-name kns=cub \
		$(GPU_PYTEST) tests/cuda/test_gpu_bits.py -k "not large"

gpu-bench:
	PYTHONPATH=. $(GPU_PYTHON) benchmarks/gpu.py
