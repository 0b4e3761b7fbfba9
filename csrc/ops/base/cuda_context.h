// Gives the CUDA back end torch's current stream and torch's allocators.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstring>
#include <vector>

#include "cuda/context.h"

namespace torch_inplace::ops {

// Makes `device` the current one for as long as it lives.
class CudaContext final : public cuda::Context {
 public:
  explicit CudaContext(c10::Device device)
      : guard_(device), stream_(c10::cuda::getCurrentCUDAStream()) {}

  void* stream() override { return stream_.stream(); }

  bool capturing() override {
    return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
  }

  void check(int status) override { C10_CUDA_CHECK(static_cast<cudaError_t>(status)); }

  void* allocate_bytes(int64_t bytes) override {
    return scratch_.emplace_back(c10::cuda::CUDACachingAllocator::get()->allocate(bytes)).get();
  }

  void fill(void* target, uint8_t byte, int64_t bytes) override {
    check(cudaMemsetAsync(target, byte, bytes, stream_));
  }

  // A copy from pageable memory may wait for the stream, so this goes through pinned memory,
  // which its allocator holds back until the copy is done.
  void upload(void* target, const void* source, int64_t bytes) override {
    at::HostAllocator* const allocator = at::getHostAllocator(c10::kCUDA);
    const c10::DataPtr pinned = allocator->allocate(bytes);
    std::memcpy(pinned.get(), source, bytes);
    check(cudaMemcpyAsync(target, pinned.get(), bytes, cudaMemcpyHostToDevice, stream_));
    allocator->record_event(pinned.get(), pinned.get_context(), stream_.unwrap());
  }

  void download(void* target, const void* source, int64_t bytes) override {
    c10::cuda::memcpy_and_sync(target, source, bytes, cudaMemcpyDeviceToHost, stream_);
  }

 private:
  c10::cuda::CUDAGuard guard_;
  c10::cuda::CUDAStream stream_;
  // Freed while kernels may still be queued. That is safe because the allocator hands a block
  // only to later work on the same stream.
  std::vector<c10::DataPtr> scratch_;
};

}  // namespace torch_inplace::ops
