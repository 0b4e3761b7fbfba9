#include "ops/backend.h"

#include <c10/util/Exception.h>

#include "cpu/kernels.h"

namespace torch_inplace::ops {
namespace {

void check_on_host(c10::Device device) {
  TORCH_CHECK(!device.is_cuda(), "torch_inplace was built without CUDA, but got a tensor on ",
              device,
              ". Put nvcc on PATH and, in its source folder, run "
              "`pip install --force-reinstall --no-deps --no-cache-dir .`");
  TORCH_CHECK(device.is_cpu(), "torch_inplace has no kernels for tensors on ", device);
}

}  // namespace

Fault run(const ScatterCall& call, Placement placement) {
  check_on_host(placement.device);
  return cpu::scatter(call);
}

Fault run(const GatherCall& call, Placement placement) {
  check_on_host(placement.device);
  return cpu::gather(call);
}

void run(const RepeatsCall& call, Placement placement) {
  check_on_host(placement.device);
  cpu::repeats(call);
}

void run(const ScanCall& call, Placement placement) {
  check_on_host(placement.device);
  cpu::scan(call);
}

void run(const SelectCall& call, Placement placement) {
  check_on_host(placement.device);
  cpu::select(call);
}

}  // namespace torch_inplace::ops
