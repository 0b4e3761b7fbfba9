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
#include "ops/dense/op.h"
#include "ops/enable/serving.h"
#include "ops/enable/switch.h"
#include "ops/frontends/torch/spellings.h"
#include "ops/gather/op.h"
#include "ops/scatter/op.h"
#include "ops/segments/checks.h"
#include "ops/segments/op.h"
#include "python/direct_calls.h"
#include "python/test_hooks.h"

namespace torch_inplace::ops::binding {
namespace {

// pybind11 has no conversion from a Python number to a Scalar.
Tensor fake_gather(const Tensor& x, const py::object& fill, TI_ADDRESS_PARAMETERS) {
  const at::Scalar number = torch::jit::toIValue(fill, c10::NumberType::get()).toScalar();
  return fake::gather(x, number, index, row, dim, batch_dims, coords, mode, offsets, order, along,
                      from_end);
}

void check_operand(const OptionalTensor& tensor, const std::string& name) {
  check_dense(tensor.value_or(Tensor()), name.c_str());
  check_storage_if_plain(*tensor, name.c_str());
}

void check_index_vector(const Tensor& index, const std::string& name) {
  check_row_index(index, {index, {}}, name.c_str());
  check_storage_if_plain(index, name.c_str());
}

// The dispatcher leaves out the arguments that have their defaults, as an Address's last four may.
template <class Function, size_t... kOthers>
void bind_addressed(py::module_& module, const char* name, Function* function,
                    std::index_sequence<kOthers...>) {
  module.def(name, torch::wrap_pybind_function(*function),
             (static_cast<void>(kOthers), py::arg())..., py::arg("offsets") = py::none(),
             py::arg("order") = py::none(), py::arg("along") = false,
             py::arg("from_end") = py::none());
}

template <class Result, class... Parameters>
void bind_addressed(py::module_& module, const char* name, Result (*function)(Parameters...)) {
  bind_addressed(module, name, function, std::make_index_sequence<sizeof...(Parameters) - 4>());
}

void bind_fakes(py::module_ module) {
  bind_addressed(module, "_scatter", fake::scatter);
  bind_addressed(module, "_scatter_", fake::scatter_);
  bind_addressed(module, "_gather", fake_gather);
  bind_addressed(module, "_repeats", fake::repeats);
  module.def("_group", torch::wrap_pybind_function(fake::group));
  module.def("_group_offsets", torch::wrap_pybind_function(fake::group_offsets));
  module.def("_segment_reduce", torch::wrap_pybind_function(fake::segment_reduce));
  module.def("_segment_ties", torch::wrap_pybind_function(fake::segment_ties));
  module.def("_segment_dot", torch::wrap_pybind_function(fake::segment_dot));
  module.def("_segment_softmax", torch::wrap_pybind_function(fake::segment_softmax));
  module.def("_segment_softmax_gradient",
             torch::wrap_pybind_function(fake::segment_softmax_gradient));
  module.def("_scan", torch::wrap_pybind_function(fake::recurrence));
  module.def("_select", torch::wrap_pybind_function(fake::select));
  module.def("_select_", torch::wrap_pybind_function(fake::select_));
  module.def("_copy", torch::wrap_pybind_function(fake::copy));
  module.def("_concat", torch::wrap_pybind_function([](const std::vector<Tensor>& tensors) {
               return fake::concat(tensors);
             }));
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
  module.def("prepare", torch::wrap_pybind_function([](const py::tuple& tracers) {
               // The kernels that hold the classes are never destroyed.
               enable::prepare([kinds = py::handle(tracers).inc_ref()](const Tensor& tensor) {
                 const py::gil_scoped_acquire gil;
                 return py::isinstance(py::cast(tensor), kinds);
               });
             }));
  module.def("counts", enable::counts);
  module.def("fusion_counts", enable::fusion_counts);
  module.def("operators", enable::operators);
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  name_the_nodes();
  bind_direct_calls(module);
  bind_switch(module.def_submodule("switch"));
  bind_fakes(module.def_submodule("fake"));
  module.def("check_index_vector", torch::wrap_pybind_function(check_index_vector));
  module.def("check_operand", torch::wrap_pybind_function(check_operand));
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
