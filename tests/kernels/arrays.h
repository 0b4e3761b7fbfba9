// Memory and values for tests.
#pragma once

#include <sys/mman.h>

#include <cmath>
#include <new>
#include <vector>

#include "core/dtypes.h"
#include "testing.h"

namespace torch_inplace::testing {

// Ends exactly where ASan's red zone starts. A huge one is address space that is mostly untouched.
class Buffer {
 public:
  // `data()` is `offset` bytes past the start of a cache line.
  explicit Buffer(int64_t bytes, int64_t offset = 0) : offset_(offset), size_(offset + bytes) {
    if (is_huge()) {
      start_ = static_cast<uint8_t*>(mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    } else {
      start_ = static_cast<uint8_t*>(memset(operator new(size_, kLine), 0x5a, size_));
    }
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { is_huge() ? void(munmap(start_, size_)) : operator delete(start_, kLine); }

  bool is_huge() const { return size_ > 1 << 28; }
  uint8_t* data() const { return start_ + offset_; }
  std::vector<uint8_t> bytes() const { return {data(), start_ + size_}; }

  // Of the whole allocation.
  const uint8_t* start() const { return start_; }
  int64_t size() const { return size_; }

 private:
  static constexpr std::align_val_t kLine{64};
  int64_t offset_, size_;
  uint8_t* start_;
};

// Floats lie near ±1: products of thousands stay finite, and every change of order moves the bits.
// Integers are odd, so that they can divide and their products never settle at zero.
template <class T>
T random_value() {
  if constexpr (kIsComplex<T>) {
    using Real = decltype(T::re);
    return {random_value<Real>(), random_value<Real>() / 16};
  } else if constexpr (std::is_same_v<T, Bool>) {
    return {random_below(2) == 0};
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(generator() >> random_below(64) | 1);
  } else {
    const double size = std::exp((random_below(1 << 30) * 0x1p-30 - 0.5) / 8);
    return narrow<T>(static_cast<Wide<T>>(random_below(2) ? size : -size));
  }
}

inline void randomise(uint8_t* target, Element element) {
  if (element.dtype == Dtype::Opaque) {
    const Bits128 bits{generator(), generator()};
    memcpy(target, &bits, element.width);
  }
  visit_arithmetic(element.dtype, [&](auto tag) {
    const auto value = random_value<typename decltype(tag)::type>();
    memcpy(target, &value, sizeof value);
  });
}

// Every dtype with arithmetic, and an opaque one of each width.
inline std::vector<Element> all_elements() {
  std::vector<Element> elements;
  for (int number = 0; number < static_cast<int>(Dtype::Opaque); ++number) {
    const auto dtype = static_cast<Dtype>(number);
    visit_arithmetic(dtype, [&](auto tag) {
      elements.push_back({dtype, sizeof(typename decltype(tag)::type)});
    });
  }
  for (const int width : {1, 2, 4, 8, 16}) elements.push_back({Dtype::Opaque, width});
  return elements;
}

}  // namespace torch_inplace::testing
