// Large blocks of CPU memory. malloc maps one anew each time, and filling it then costs more in
// page faults than in stores. So these are made of huge pages, and a few freed ones are kept.
#pragma once

#include <cstdint>

#include "ops/base/export.h"

namespace torch_inplace::ops {

// Null if the request is left to PyTorch's allocator: it is small, blocks are turned off, or there
// is no memory, which PyTorch then says in the words that batch-size finders look for.
void* allocate_block(uint64_t bytes);
void free_block(void* data);

// Gives every kept block back to the system.
TI_EXPORT void empty_cache();
// The most bytes to keep, from TORCH_INPLACE_CACHE_MB. The first call reads it, and may throw.
TI_EXPORT uint64_t cache_limit();

}  // namespace torch_inplace::ops
