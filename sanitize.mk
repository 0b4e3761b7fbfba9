# The CPU kernels under sanitizers, which docs/guarantees.md describes. They need only g++.

SANITIZE_BUILD := build/sanitize
SANITIZED := $(wildcard csrc/cpu/loops/*.cpp csrc/cpu/segments/loops/*.cpp csrc/cpu/*.cpp \
	csrc/cpu/segments/*.cpp tests/kernels/*.cpp tests/sanitize/*.cpp)
ADDRESS_OBJECTS := $(SANITIZED:%=$(SANITIZE_BUILD)/address/%.o)
THREAD_OBJECTS := $(SANITIZED:%=$(SANITIZE_BUILD)/thread/%.o)

.PHONY: sanitize sanitize-quick sanitize-address sanitize-thread

sanitize:
	$(MAKE) -j$(JOBS) sanitize-address sanitize-thread

# UBSan spares the inner loops, which it takes minutes to compile, and TSan gets only what it takes
# to reach each schedule.
sanitize-quick:
	$(MAKE) sanitize-address sanitize-thread SANITIZE_BUILD=build/sanitize-quick \
		FOR_LOOPS=-fno-sanitize=undefined TESTS_thread="threads_on_each_layout threads_copy \
		threads_find_the_first_bad_index_or_divisor threads_beyond_the_cache \
		threads_share_neighbouring_rows_of_a_large_tensor \
		threads_on_sorted_keys threads_on_columns_that_interleave threads_concatenate \
		select_of_enough_for_several_cpu_threads scan_along_chains \
		group_lists_of_every_shape segments_with_a_large_group \
		segments_in_several_planes_and_of_expanded_inputs"

sanitize-address sanitize-thread: sanitize-%: $(SANITIZE_BUILD)/%/run
	$< $(TESTS_$*)

$(SANITIZE_BUILD)/address/%: SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
$(SANITIZE_BUILD)/thread/%: SANITIZE := -fsanitize=thread
$(SANITIZE_BUILD)/address/csrc/cpu/loops/%: SANITIZE += $(FOR_LOOPS)
$(SANITIZE_BUILD)/address/csrc/cpu/segments/loops/%: SANITIZE += $(FOR_LOOPS)

define compile_sanitized
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 -g1 -ffp-contract=off -Wall -Wextra -Werror $(SANITIZE) \
		-Itests/kernels -Icsrc -MMD -MP -c $< -o $@
endef

$(SANITIZE_BUILD)/address/%.o: %
	$(compile_sanitized)

$(SANITIZE_BUILD)/thread/%.o: %
	$(compile_sanitized)

$(SANITIZE_BUILD)/address/run: $(ADDRESS_OBJECTS)
$(SANITIZE_BUILD)/thread/run: $(THREAD_OBJECTS)
$(SANITIZE_BUILD)/%/run:
	$(CXX) $(SANITIZE) -pthread $^ -o $@

-include $(ADDRESS_OBJECTS:.o=.d) $(THREAD_OBJECTS:.o=.d)
