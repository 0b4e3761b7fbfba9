CUDA_BUILD := build/cuda

SIMULATED := $(filter-out %/radix_sort.cu,$(wildcard csrc/cuda/*.cu csrc/cuda/*.cpp)) \
	$(wildcard tests/cuda/host/*.cpp)
SIMULATED_OBJECTS := $(SIMULATED:%=$(CUDA_BUILD)/host/%.o)
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

$(CUDA_BUILD)/host/%/fiber.cpp.o: SANITIZERS :=

# tests/cuda/host comes first, so that its cuda/device.cuh hides the real one.
$(CUDA_BUILD)/host/%.o: %
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 -g1 -ffp-contract=off -Wall -Wextra -Werror $(SANITIZERS) \
		-Itests/cuda/host -Icsrc -MMD -MP -x c++ -c $< -o $@

$(CUDA_BUILD)/simulate: $(SIMULATED_OBJECTS)
	$(CXX) $(SANITIZERS) $^ -o $@

-include $(SIMULATED_OBJECTS:.o=.d)
