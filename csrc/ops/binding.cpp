// The Python module: direct calls of the hottest operators, the fake kernels, and the build's
// facts.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/csrc/utils/pybind.h>

#include "cpu/backend.h"
#include "ops/runtime/blocks.h"
#include "ops/runtime/memory.h"
#include "ops/schema/definition.h"
#include "ops/schema/fakes.h"
#include "ops/test_hooks.h"
#include "ops/torch_private.h"

namespace torch_inplace::ops::binding {
namespace {

// `torch.ops` spends longer parsing a one-row write than the write takes. A direct call does the
// same dispatch for arguments that need no conversion, and returns None for all others.

// Each Argument<T> reads a Python object as a T, or says that it is not plainly one.
template <class T>
struct Argument;

template <>
struct Argument<const Tensor&> {
  const Tensor* tensor;
  bool read(PyObject* object) {
    if (!THPVariable_CheckExact(object)) return false;
    tensor = &THPVariable_Unpack(object);
    return true;
  }
  const Tensor& get() const { return *tensor; }
};

template <>
struct Argument<const OptionalTensor&> {
  OptionalTensor tensor;
  bool read(PyObject* object) {
    if (THPVariable_CheckExact(object)) tensor = THPVariable_Unpack(object);
    return tensor || object == Py_None;
  }
  const OptionalTensor& get() const { return tensor; }
};

template <>
struct Argument<int64_t> {
  int64_t value;
  bool read(PyObject* object) {
    if (!PyLong_CheckExact(object)) return false;
    int overflow;
    value = PyLong_AsLongLongAndOverflow(object, &overflow);
    return !overflow;
  }
  int64_t get() const { return value; }
};

template <>
struct Argument<SymInt> : Argument<int64_t> {};

template <>
struct Argument<const at::Scalar&> : Argument<int64_t> {};

template <>
struct Argument<std::string_view> {
  std::string_view text;
  bool read(PyObject* object) {
    if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_ASCII(object)) return false;
    text = {static_cast<const char*>(PyUnicode_DATA(object)),
            static_cast<size_t>(PyUnicode_GET_LENGTH(object))};
    return true;
  }
  std::string_view get() const { return text; }
};

template <class Item, class ItemArgument>
struct ListArgument {
  c10::SmallVector<Item, 8> items;
  bool read(PyObject* object) {
    if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) return false;
    for (Py_ssize_t at = 0; at < PySequence_Fast_GET_SIZE(object); ++at) {
      Argument<ItemArgument> item;
      if (!item.read(PySequence_Fast_GET_ITEM(object, at))) return false;
      items.emplace_back(item.get());
    }
    return true;
  }
  c10::ArrayRef<Item> get() const { return items; }
};

template <>
struct Argument<at::TensorList> : ListArgument<Tensor, const Tensor&> {};

template <>
struct Argument<c10::SymIntArrayRef> : ListArgument<SymInt, int64_t> {};

template <class Signature>
struct DirectCall;

template <class Result, class... Parameters>
struct DirectCall<Result(Parameters...)> {
  using Handle = c10::TypedOperatorHandle<Result(Parameters...)>;

  static PyObject* call(PyObject* capsule, PyObject* const* objects, Py_ssize_t count) {
    HANDLE_TH_ERRORS
    std::tuple<Argument<Parameters>...> arguments;
    PyObject* const* next = objects;
    const auto read_all = [&](auto&... each) { return (each.read(*next++) && ...); };
    if (count != sizeof...(Parameters) || in_torch_function_mode() ||
        !std::apply(read_all, arguments)) {
      Py_RETURN_NONE;
    }
    const auto* op = static_cast<const Handle*>(PyCapsule_GetPointer(capsule, nullptr));
    const auto dispatch = [&](const auto&... each) -> Result {
      const pybind11::gil_scoped_release others_may_run;
      return op->call(each.get()...);
    };
    if constexpr (std::is_reference_v<Result>) {
      std::apply(dispatch, arguments);
      return Py_NewRef(objects[0]);
    } else {
      return py::cast(std::apply(dispatch, arguments)).release().ptr();
    }
    END_HANDLE_TH_ERRORS
  }

  static py::object bind(const std::string& name, const std::string& overload) {
    static PyMethodDef method{"direct",
                              reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)),
                              METH_FASTCALL, nullptr};
    const py::capsule handle(new Handle(find_operator<Result(Parameters...)>(name, overload)),
                             [](void* owned) { delete static_cast<Handle*>(owned); });
    return py::reinterpret_steal<py::object>(PyCFunction_New(&method, handle.ptr()));
  }
};

using In = const Tensor&;
using Maybe = const OptionalTensor&;
using Text = std::string_view;

template <class... Parameters>
py::object bind_write(const std::string& name, const std::string& overload, bool in_place) {
  return in_place ? DirectCall<In(Parameters...)>::bind(name, overload)
                  : DirectCall<Tensor(Parameters...)>::bind(name, overload);
}

void bind_direct_calls(py::module_& module) {
  module.def("direct_rows", bind_write<In, Maybe, In, int64_t, Text, Maybe, Maybe>);
  module.def("direct_row", bind_write<In, SymInt, In, int64_t, Text>);
  module.def("direct_coordinates", bind_write<In, In, In, Text>);
  module.attr("read_rows") =
      DirectCall<Tensor(In, Maybe, int64_t, Text, Maybe, Maybe)>::bind("alias_inplace_read", "");
  module.attr("read_row") =
      DirectCall<Tensor(In, SymInt, int64_t, Text)>::bind("alias_inplace_read", "int");
  module.attr("gather_nd") =
      DirectCall<Tensor(In, In, int64_t, Text, const at::Scalar&)>::bind("gather_nd", "");
  module.attr("segment_reduce") =
      DirectCall<Tensor(In, In, SymInt, Text, int64_t, Maybe, Maybe, Text, Maybe, Maybe, Maybe,
                        Maybe)>::bind("segment_reduce", "");
  module.def("direct_segments",
             DirectCall<Tensor(In, In, SymInt, int64_t, Text, Maybe, Maybe)>::bind);
  module.attr("select") = DirectCall<Tensor(In, In, In)>::bind("select", "");
  module.attr("deep_copy") = DirectCall<Tensor(In)>::bind("deep_copy", "");
  module.attr("concat") = DirectCall<Tensor(at::TensorList)>::bind("concat", "");
  module.attr("split") =
      DirectCall<std::vector<Tensor>(In, c10::SymIntArrayRef)>::bind("split", "");
}

// pybind11 has no conversion from a Python number to a Scalar.
Tensor fake_gather(const Tensor& x, const py::object& fill, TI_ADDRESS_PARAMETERS) {
  const at::Scalar number = torch::jit::toIValue(fill, c10::NumberType::get()).toScalar();
  return fake::gather(x, number, index, row, dim, batch_dims, coords, mode, offsets, order);
}

void check_operand(const OptionalTensor& tensor, const std::string& name) {
  check_dense(tensor.value_or(Tensor()), name.c_str());
  check_storage_if_plain(*tensor, name.c_str());
}

void check_index_vector(const Tensor& index, const std::string& name) {
  check_row_index(index, {index, {}}, name.c_str());
  check_storage_if_plain(index, name.c_str());
}

// The dispatcher leaves out the arguments that have their defaults, as an Address's last two may.
template <class Function, size_t... kOthers>
void bind_addressed(py::module_& module, const char* name, Function* function,
                    std::index_sequence<kOthers...>) {
  module.def(name, torch::wrap_pybind_function(*function),
             (static_cast<void>(kOthers), py::arg())..., py::arg("offsets") = py::none(),
             py::arg("order") = py::none());
}

template <class Result, class... Parameters>
void bind_addressed(py::module_& module, const char* name, Result (*function)(Parameters...)) {
  bind_addressed(module, name, function, std::make_index_sequence<sizeof...(Parameters) - 2>());
}

void bind_fakes(py::module_ module) {
  bind_addressed(module, "_scatter", fake::scatter);
  bind_addressed(module, "_scatter_", fake::scatter_);
  bind_addressed(module, "_gather", fake_gather);
  bind_addressed(module, "_repeats", fake::repeats);
  module.def("_group", torch::wrap_pybind_function(fake::group));
  module.def("_segment_reduce", torch::wrap_pybind_function(fake::segment_reduce));
  module.def("_segment_ties", torch::wrap_pybind_function(fake::segment_ties));
  module.def("_segment_dot", torch::wrap_pybind_function(fake::segment_dot));
  module.def("_segment_softmax", torch::wrap_pybind_function(fake::segment_softmax));
  module.def("_segment_softmax_gradient",
             torch::wrap_pybind_function(fake::segment_softmax_gradient));
  module.def("_scan", torch::wrap_pybind_function(fake::scan));
  module.def("_select", torch::wrap_pybind_function(fake::select));
  module.def("_select_", torch::wrap_pybind_function(fake::select_));
  module.def("_copy", torch::wrap_pybind_function(fake::copy));
  module.def("_concat", torch::wrap_pybind_function([](const std::vector<Tensor>& tensors) {
               return fake::concat(tensors);
             }));
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  bind_direct_calls(module);
  bind_fakes(module.def_submodule("fake"));
  module.def("check_index_vector", torch::wrap_pybind_function(check_index_vector));
  module.def("check_operand", torch::wrap_pybind_function(check_operand));
  module.def("cache_limit", torch::wrap_pybind_function(cache_limit));
  module.def("empty_cache", empty_cache, py::call_guard<py::gil_scoped_release>());
  module.def("instruction_set", cpu::instruction_set);
  module.def("use_instruction_set", cpu::use_instruction_set);
  bind_test_hooks(module.def_submodule("hooks"));
#ifdef TORCH_INPLACE_CUDA_ARCHS
  module.attr("cuda_architectures") = TORCH_INPLACE_CUDA_ARCHS;
#else
  module.attr("cuda_architectures") = "";
#endif
}

}  // namespace torch_inplace::ops::binding
