#include "python/test_hooks.h"

#include <pybind11/stl.h>

#include "ops/base/backend.h"
#include "ops/base/cpu_context.h"

namespace torch_inplace::ops {
namespace {

namespace py = pybind11;

void bind_cpu_context(py::module_& module) {
  py::class_<cpu::Strategy>(module, "Strategy").def_property_readonly("name", &cpu::Strategy::name);
  module.attr("strategies") = std::vector(std::begin(cpu::kStrategies), std::end(cpu::kStrategies));
  py::class_<cpu::Caches>(module, "Caches")
      .def_readwrite("core_bytes", &cpu::Caches::core_bytes)
      .def_readwrite("shared_bytes", &cpu::Caches::shared_bytes);
  py::class_<cpu::Context, std::unique_ptr<cpu::Context, py::nodelete>>(module, "Context")
      .def_readwrite("bytes_per_thread", &cpu::Context::bytes_per_thread)
      .def_readonly("caches", &cpu::Context::caches)
      .def_readwrite("forced_strategy", &cpu::Context::forced_strategy)
      .def_readwrite("last_strategy", &cpu::Context::last_strategy);
  module.def(
      "context", []() -> cpu::Context& { return cpu_context(); },
      py::return_value_policy::reference);
}

void bind_cuda_tuning(py::module_& module) {
  module.def("cuda_tuning", [] {
    py::dict values;
    for (const cuda::Knob& knob : cuda::kKnobs) {
      values[knob.name] = cuda_tuning().*knob.field;
    }
    return values;
  });
  module.def("tune_cuda", [](const std::string& name, int64_t value) {
    for (const cuda::Knob& knob : cuda::kKnobs) {
      if (name != knob.name) continue;
      if (value < knob.least || value > knob.most) {
        throw py::value_error(
            c10::str(name, " must be from ", knob.least, " to ", knob.most, ", not ", value));
      }
      cuda_tuning().*knob.field = value;
      return;
    }
    throw py::value_error("there is no cut-over named " + name);
  });
}

}  // namespace

void bind_test_hooks(py::module_ module) {
  bind_cpu_context(module);
  bind_cuda_tuning(module);
}

}  // namespace torch_inplace::ops
