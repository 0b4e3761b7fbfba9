// What the CUDA back end needs from its host for the length of one call.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cuda/tuning.h"

namespace torch_inplace::cuda {

// All work is queued on one stream of the current device. Failures are thrown.
class Context {
 public:
  Tuning tuning = process_tuning;

  virtual void* stream() = 0;  // a cudaStream_t
  virtual bool capturing() = 0;
  virtual void check(int status) = 0;  // takes a cudaError_t

  // Device memory for the work that this call queues.
  virtual void* allocate_bytes(int64_t bytes) = 0;
  virtual void fill(void* target, uint8_t byte, int64_t bytes) = 0;
  // Does not wait for the stream, and is done with `source` on return. Not during capture.
  virtual void upload(void* target, const void* source, int64_t bytes) = 0;
  // Waits for the stream. Not during capture.
  virtual void download(void* target, const void* source, int64_t bytes) = 0;

  // One allocation for the next few arrays, which come to this many bytes.
  void reserve(int arrays, int64_t bytes) {
    reserved_bytes_ = bytes + (arrays - 1) * kAlignment;
    reserved_ = static_cast<char*>(allocate_bytes(reserved_bytes_));
  }

  template <class T>
  T* allocate(int64_t count) {
    const int64_t bytes = count * sizeof(T);
    if (bytes > reserved_bytes_) return static_cast<T*>(allocate_bytes(bytes));
    const int64_t taken = std::min((bytes + kAlignment - 1) & -kAlignment, reserved_bytes_);
    reserved_bytes_ -= taken;
    return reinterpret_cast<T*>(std::exchange(reserved_, reserved_ + taken));
  }

  template <class T>
  T* allocate_filled(int64_t count, uint8_t byte) {
    T* const memory = allocate<T>(count);
    fill(memory, byte, count * sizeof(T));
    return memory;
  }

 protected:
  ~Context() = default;

 private:
  static constexpr int64_t kAlignment = 128;

  char* reserved_ = nullptr;
  int64_t reserved_bytes_ = 0;
};

}  // namespace torch_inplace::cuda
