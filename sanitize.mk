# The CPU kernels without torch: under sanitizers, on simulated cores, with Clang, and on AArch64.

SANITIZE_BUILD := build/sanitize
CPU_SOURCES := $(wildcard csrc/cpu/simd/*.cpp csrc/cpu/*.cpp csrc/cpu/segments/*.cpp)
SANITIZED := $(CPU_SOURCES) $(wildcard tests/kernels/*.cpp tests/sanitize/*.cpp)
COUNTED := $(filter-out %/avx2.cpp,$(CPU_SOURCES)) tests/cuda/host/fiber.cpp $(wildcard tests/shares/*.cpp) \
	$(filter-out tests/kernels/test_%,$(wildcard tests/kernels/*.cpp))
COUNTED_OBJECTS := $(COUNTED:%=$(SANITIZE_BUILD)/shares/%.o)
ADDRESS_OBJECTS := $(SANITIZED:%=$(SANITIZE_BUILD)/address/%.o)
THREAD_OBJECTS := $(SANITIZED:%=$(SANITIZE_BUILD)/thread/%.o)
CLANG_OBJECTS := $(SANITIZED:%=$(SANITIZE_BUILD)/clang/%.o)
ARM_OBJECTS := $(SANITIZED:%=$(SANITIZE_BUILD)/aarch64/%.o)

.PHONY: sanitize sanitize-quick sanitize-address sanitize-thread test-shares test-clang test-aarch64

sanitize:
	$(MAKE) -j$(JOBS) sanitize-address sanitize-thread

# UBSan spares the inner loops, which it takes minutes to compile, and TSan gets only what it takes
# to reach each strategy.
sanitize-quick:
	$(MAKE) sanitize-address sanitize-thread SANITIZE_BUILD=build/sanitize-quick \
		FOR_LOOPS=-fno-sanitize=undefined TESTS_thread="threads_on_each_layout threads_copy \
		threads_find_the_first_bad_index_or_divisor threads_beyond_the_cache \
		threads_share_neighbouring_rows_of_a_large_tensor \
		threads_on_a_grid threads_on_rows_of_offsets \
		threads_on_sorted_keys threads_on_columns_that_interleave threads_concatenate \
		select_of_enough_for_several_cpu_threads recurrence_along_chains an_index_for_each_element \
		single_elements_from_sparse_to_crowded short_batches_of_16_bits \
		group_lists_of_every_shape segments_with_a_large_group \
		segments_in_several_planes_and_of_expanded_inputs"

sanitize-address sanitize-thread: sanitize-%: $(SANITIZE_BUILD)/%/run
	$< $(TESTS_$*)

# For each call and number of threads, prints the strategy, the work and the gain over one thread.
test-shares: $(SANITIZE_BUILD)/shares/run
	$< $(TESTS)

test-clang: $(SANITIZE_BUILD)/clang/run
	$< $(TESTS)

# Needs Debian's g++-aarch64-linux-gnu and qemu-user. The loops must add whole vectors.
test-aarch64: $(SANITIZE_BUILD)/aarch64/run
	for loops in $(filter %/baseline.cpp.o,$(ARM_OBJECTS)); do \
		aarch64-linux-gnu-objdump -d $$loops | grep -c 'fadd.v[0-9]*\.4s' || exit; \
	done
	qemu-aarch64 $< $(TESTS)

$(SANITIZE_BUILD)/shares/csrc/%: SANITIZE := -fsanitize-coverage=trace-pc
$(SANITIZE_BUILD)/shares/tests/%: SANITIZE := -Itests/cuda/host
$(SANITIZE_BUILD)/clang/%: CXX := clang++
$(SANITIZE_BUILD)/clang/csrc/%: SANITIZE := -O3
$(SANITIZE_BUILD)/aarch64/%: CXX := aarch64-linux-gnu-g++ -static
$(SANITIZE_BUILD)/aarch64/csrc/%: SANITIZE := -O3
$(SANITIZE_BUILD)/address/%: SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
$(SANITIZE_BUILD)/thread/%: SANITIZE := -fsanitize=thread
$(SANITIZE_BUILD)/address/csrc/cpu/simd/%: SANITIZE += $(FOR_LOOPS)

define compile_sanitized
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 -g1 -ffp-contract=off -Wall -Wextra -Werror $(SANITIZE) \
		-Itests/kernels -Icsrc -MMD -MP -c $< -o $@
endef

$(SANITIZE_BUILD)/address/%.o: %
	$(compile_sanitized)

$(SANITIZE_BUILD)/thread/%.o: %
	$(compile_sanitized)

$(SANITIZE_BUILD)/shares/%.o: %
	$(compile_sanitized)

$(SANITIZE_BUILD)/clang/%.o: %
	$(compile_sanitized)

$(SANITIZE_BUILD)/aarch64/%.o: %
	$(compile_sanitized)

$(SANITIZE_BUILD)/shares/run: $(COUNTED_OBJECTS)
$(SANITIZE_BUILD)/clang/run: $(CLANG_OBJECTS)
$(SANITIZE_BUILD)/aarch64/run: $(ARM_OBJECTS)
$(SANITIZE_BUILD)/address/run: $(ADDRESS_OBJECTS)
$(SANITIZE_BUILD)/thread/run: $(THREAD_OBJECTS)
$(SANITIZE_BUILD)/%/run:
	$(CXX) $(SANITIZE) -pthread $^ -o $@

-include $(patsubst %.o,%.d,$(ADDRESS_OBJECTS) $(THREAD_OBJECTS) $(CLANG_OBJECTS) $(ARM_OBJECTS) \
	$(COUNTED_OBJECTS))
