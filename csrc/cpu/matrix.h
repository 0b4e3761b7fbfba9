// The form in which the inner loops see rows.
#pragma once

#include "core/portable.h"

namespace torch_inplace::cpu {

// Some columns of a matrix. Steps count bytes.
struct Matrix {
  char* data;
  int64_t row_step, column_step;

  template <class T = char>
  TI_INLINE T* row(int64_t number) const {
    return reinterpret_cast<T*>(data + number * row_step);
  }
};

// One loop may read a tensor that another writes, so neither has a pointer to const.
inline char* bytes_of(const void* data) { return static_cast<char*>(const_cast<void*>(data)); }

}  // namespace torch_inplace::cpu
