// The Python module: the fake kernels, the switch of `enable`, and the build's facts.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/csrc/utils/pybind.h>

#include "ops/base/backend.h"
#include "ops/base/blocks.h"
#include "ops/base/definition.h"
#include "ops/base/memory.h"
#include "ops/base/node.h"
#include "ops/base/torch_private.h"
#include "ops/enable/serving.h"
#include "ops/enable/switch.h"
#include "ops/frontends/torch/spellings.h"
#include "ops/segments/checks.h"
#include "python/direct_calls.h"
#include "python/test_hooks.h"

namespace torch_inplace::ops::binding {
namespace {

void check_index_vector(const Tensor& index, const std::string& name) {
  check_row_index(index, {index, {}}, name.c_str());
  check_operand(index, name.c_str());
}

void bind_fakes(py::module_ module) {
  for (const auto& fake : fake_kernels()) {
    const std::string& name = fake.first.schema().name();
    const auto call = [&fake](const py::args& args, const py::kwargs& kwargs) {
      auto stack =
          torch::jit::createStackForSchema(fake.first.schema(), args, kwargs, std::nullopt);
      fake.second.callBoxed(fake.first, {}, &stack);
      return torch::jit::createPyObjectForStack(std::move(stack));
    };
    module.def(name.substr(name.rfind(':') + 1).c_str(), torch::wrap_pybind_function(call));
  }
}

// AOTAutograd takes the result of a node that has no Python type for a custom function's view, and
// so returns a copy where eager mode returns the written input itself.
void name_the_nodes() {
  static PyTypeObject type;
  torch::autograd::registerCppFunction(
      backward_node_type(),
      torch::autograd::_initFunctionPyTypeObject(type, "IndexedBackward", nullptr, nullptr));
}

void bind_switch(py::module_ module) {
  using enable::State;
  py::enum_<State>(module, "State")
      .value("Off", State::Off)
      .value("On", State::On)
      .value("Strict", State::Strict);
  module.def("set_state", enable::set_state);
  module.def("override_state", enable::override_state);
  module.def("current_state", enable::current_state);
  module.def("is_on", [] { return enable::current_state() != State::Off; });
  module.def("prepare", torch::wrap_pybind_function([](const py::tuple& tracers,
                                                       const py::function& is_exporting) {
               // The kernels that hold these are never destroyed.
               const auto owns = [kinds = py::handle(tracers).inc_ref()](const Tensor& tensor) {
                 const py::gil_scoped_acquire gil;
                 return py::isinstance(py::cast(tensor), kinds);
               };
               enable::prepare({owns, [ask = py::handle(is_exporting).inc_ref()] {
                                  const py::gil_scoped_acquire gil;
                                  return ask().cast<bool>();
                                }});
             }));
  module.def("counts", enable::counts);
  module.def("stand_ins", enable::stand_ins);
  module.def("operators", enable::operators);
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  name_the_nodes();
  bind_direct_calls(module);
  bind_switch(module.def_submodule("switch"));
  bind_fakes(module.def_submodule("fake"));
  module.def("check_index_vector", torch::wrap_pybind_function(check_index_vector));
  module.def("check_operand",
             torch::wrap_pybind_function([](const OptionalTensor& tensor, const std::string& name) {
               check_operand(tensor.value_or(Tensor()), name.c_str());
             }));
  module.def("takes_padded_embedding", [](py::handle weight, py::handle input) {
    return THPVariable_CheckExact(weight.ptr()) && THPVariable_CheckExact(input.ptr()) &&
           spellings::takes_padded_embedding(THPVariable_Unpack(weight.ptr()),
                                             THPVariable_Unpack(input.ptr()));
  });
  module.def("padded_embedding", torch::wrap_pybind_function_no_gil(spellings::padded_embedding));
  module.def("cache_limit", torch::wrap_pybind_function(cache_limit));
  module.def("empty_cache", empty_cache, py::call_guard<py::gil_scoped_release>());
  module.def("instruction_set", instruction_set);
  module.def("use_instruction_set", use_instruction_set);
  bind_test_hooks(module.def_submodule("hooks"));
  module.attr("cuda_architectures") = cuda_architectures();
}

}  // namespace torch_inplace::ops::binding
