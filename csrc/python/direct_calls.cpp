#include "python/direct_calls.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ScalarOps.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include <cfloat>
#include <cmath>

#include "ops/base/definition.h"
#include "ops/base/torch_private.h"

namespace torch_inplace::ops::direct {
namespace {

// Each Argument<T> reads a Python object as a T, or says that it is not plainly one.
template <class T>
struct Argument;

template <>
struct Argument<const Tensor&> {
  // A tensor's first copy takes the GIL, so that is made here, where this thread has it.
  Tensor tensor;
  bool read(PyObject* object) {
    if (THPVariable_CheckExact(object)) tensor = THPVariable_Unpack(object);
    return THPVariable_CheckExact(object);
  }
  const Tensor& get() const { return tensor; }
};

// For a tensor that the operator seldom copies. Leaving out the copy saves a tenth of a small call.
struct Borrowed;

template <>
struct Argument<Borrowed> {
  const Tensor* tensor;
  Tensor copy;
  bool read(PyObject* object) {
    if (!THPVariable_CheckExact(object)) return false;
    tensor = &THPVariable_Unpack(object);
    if (tensor->requires_grad()) tensor = &(copy = *tensor);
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
struct Argument<double> {
  double value;
  bool read(PyObject* object) {
    return PyFloat_CheckExact(object) && (value = PyFloat_AS_DOUBLE(object), true);
  }
  double get() const { return value; }
};

template <>
struct Argument<bool> {
  bool value;
  bool read(PyObject* object) { return value = object == Py_True, PyBool_Check(object); }
  bool get() const { return value; }
};

template <>
struct Argument<const at::Scalar&> {
  at::Scalar number;
  bool read(PyObject* object) {
    if (PyFloat_CheckExact(object)) return number = PyFloat_AS_DOUBLE(object), true;
    Argument<int64_t> integer;
    return integer.read(object) && (number = integer.get(), true);
  }
  const at::Scalar& get() const { return number; }
};

template <class T>
struct Argument<std::optional<T>> {
  std::optional<T> value;
  bool read(PyObject* object) {
    Argument<T> present;
    return object == Py_None || (present.read(object) && (value = present.get(), true));
  }
  std::optional<T> get() const { return value; }
};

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

template <>
struct Argument<const c10::List<OptionalTensor>&>
    : ListArgument<OptionalTensor, const OptionalTensor&> {
  c10::List<OptionalTensor> get() const { return c10::List<OptionalTensor>(ListArgument::get()); }
};

// These two take what users most often write for a tensor, which Python would be slow to convert.
// The call's first argument must be a plain tensor.

// Indices: also nested lists of integers, Python's or NumPy's.
template <class Passed>
struct Listed;

template <class Passed>
struct Argument<Listed<Passed>> : Argument<Passed> {
  std::decay_t<Passed> made;
  bool is_made = false;

  bool read(PyObject* object, PyObject* first) {
    if (Argument<Passed>::read(object)) return true;
    if (!is_list(object) || !is_plain(THPVariable_Unpack(first))) return false;
    at::DimVector shape;
    int64_t count = 1;
    for (PyObject* item = object; is_list(item); item = PySequence_Fast_GET_ITEM(item, 0)) {
      shape.push_back(PySequence_Fast_GET_SIZE(item));
      // Lists that hold each other can stand for any number.
      if (shape.back() == 0 || shape.size() > 4 || shape.back() > (1 << 26) / count) return false;
      count *= shape.back();
    }
    const Tensor tensor = at::detail::empty_cpu(shape, at::kLong);
    int64_t* next = tensor.mutable_data_ptr<int64_t>();
    made = tensor;
    return is_made = fill(object, shape, next);
  }
  Passed get() const { return is_made ? made : Argument<Passed>::get(); }

  static bool is_list(PyObject* object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
  }

  static bool fill(PyObject* list, at::IntArrayRef shape, int64_t*& next) {
    if (!is_list(list) || PySequence_Fast_GET_SIZE(list) != shape[0]) return false;
    const PyTypeObject* known = &PyLong_Type;
    for (Py_ssize_t at = 0; at < shape[0]; ++at) {
      PyObject* const item = PySequence_Fast_GET_ITEM(list, at);
      if (shape.size() > 1) {
        if (!fill(item, shape.slice(1), next)) return false;
        continue;
      }
      if (Py_TYPE(item) != known && !PyLong_CheckExact(item)) {
        const std::string_view name = Py_TYPE(item)->tp_name;
        if (name.rfind("numpy.int", 0) != 0 && name.rfind("numpy.uint", 0) != 0) return false;
        known = Py_TYPE(item);
      }
      int overflow;
      *next++ = PyLong_AsLongLongAndOverflow(item, &overflow);
      if (overflow) return false;
      if (next[-1] == -1 && PyErr_Occurred()) return PyErr_Clear(), false;
    }
    return true;
  }
};

// Updates: also a number that the CPU destination's dtype plainly holds.
struct Updates;

bool plainly_holds(Dtype dtype, const at::Scalar& number) {
  const double value = number.toDouble();
  bool holds = dtype == Dtype::Bool && (value == 0 || value == 1);
  visit_arithmetic(dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (std::is_integral_v<T>) {
      holds = number.isIntegral(false) && value >= kLowest<T> &&
              value <= static_cast<double>(kHighest<T>);
    } else if constexpr (!std::is_same_v<T, Bool>) {
      holds = std::abs(value) <= (kRoundsOnce<T> ? 65504 : FLT_MAX) || std::isinf(value);
    }
  });
  return holds;
}

template <>
struct Argument<Updates> : Argument<Borrowed> {
  bool read(PyObject* object, PyObject* first) {
    if (Argument<Borrowed>::read(object)) return true;
    const Tensor& x = THPVariable_Unpack(first);
    Argument<const at::Scalar&> given;
    if (!given.read(object) || !x.is_cpu() || !is_plain(x)) return false;
    const at::Scalar& number = given.get();
    if (!plainly_holds(element_of(x).dtype, number)) return false;
    copy = at::detail::scalar_tensor_static(number, x.scalar_type(), at::kCPU);
    tensor = &copy;
    return true;
  }
};

template <class Parameter>
struct PassedAs {
  using type = Parameter;
};
template <class Passed>
struct PassedAs<Listed<Passed>> : PassedAs<Passed> {};
template <>
struct PassedAs<Updates> : PassedAs<const Tensor&> {};
template <>
struct PassedAs<Borrowed> : PassedAs<const Tensor&> {};

// Releases the GIL. pybind11's guard first looks up its own state, which shows in a small call.
struct OthersMayRun {
  PyThreadState* const state = PyEval_SaveThread();
  // At shutdown, Python ends a daemon thread here by unwinding it.
  ~OthersMayRun() noexcept(false) { PyEval_RestoreThread(state); }
};

template <class Signature>
struct DirectCall;

template <class Result, class... Parameters>
struct DirectCall<Result(Parameters...)> {
  using Signature = Result(typename PassedAs<Parameters>::type...);
  using Handle = c10::TypedOperatorHandle<Signature>;

  static PyObject* call(PyObject* capsule, PyObject* const* objects, Py_ssize_t count) {
    HANDLE_TH_ERRORS
    std::tuple<Argument<Parameters>...> arguments;
    PyObject* const* next = objects;
    const auto read = [&](auto& argument) {
      using Own = std::decay_t<decltype(argument)>;
      PyObject* const object = next < objects + count ? *next++ : Py_None;
      if constexpr (std::is_invocable_v<decltype(&Own::read), Own&, PyObject*>) {
        return argument.read(object);
      } else {
        return argument.read(object, objects[0]);
      }
    };
    const auto read_all = [&](auto&... each) { return (read(each) && ...); };
    // Such as a missing `out`, which the operator does not take.
    while (count > 0 && objects[count - 1] == Py_None) --count;
    if (count > Py_ssize_t{sizeof...(Parameters)} || in_torch_function_mode() ||
        !std::apply(read_all, arguments)) {
      Py_RETURN_NONE;
    }
    const auto* op = static_cast<const Handle*>(PyCapsule_GetPointer(capsule, nullptr));
    const auto dispatch = [&](const auto&... each) -> Result {
      const OthersMayRun meanwhile;
      return op->call(each.get()...);
    };
    if constexpr (std::is_reference_v<Result>) {
      std::apply(dispatch, arguments);
      return Py_NewRef(objects[0]);
    } else if constexpr (std::is_same_v<Result, Tensor>) {
      return THPVariable_Wrap(std::apply(dispatch, arguments));
    } else {
      return py::cast(std::apply(dispatch, arguments)).release().ptr();
    }
    END_HANDLE_TH_ERRORS
  }

  static py::object bind(const std::string& name, const std::string& overload) {
    static PyMethodDef method{"direct",
                              reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)),
                              METH_FASTCALL, nullptr};
    const py::capsule handle(
        new Handle(
            find_operator(overload.empty() ? name : name + "." + overload).typed<Signature>()),
        [](void* owned) { delete static_cast<Handle*>(owned); });
    return py::reinterpret_steal<py::object>(PyCFunction_New(&method, handle.ptr()));
  }
};

// Calls each of a tuple of functions, until one returns something other than None.
PyObject* call_in_turn(PyObject* functions, PyObject* const* objects, Py_ssize_t count) {
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(functions); ++at) {
    PyObject* const result =
        PyObject_Vectorcall(PyTuple_GET_ITEM(functions, at), objects, count, nullptr);
    if (result != Py_None) return result;
    Py_DECREF(result);
  }
  Py_RETURN_NONE;
}

py::object in_turn(const py::args& functions) {
  static PyMethodDef method{"in_turn",
                            reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_in_turn)),
                            METH_FASTCALL, nullptr};
  return py::reinterpret_steal<py::object>(PyCFunction_New(&method, functions.ptr()));
}

using In = const Tensor&;
using Maybe = const OptionalTensor&;

template <class... Parameters>
py::object bind_write(const std::string& name, const std::string& overload, bool in_place) {
  return in_place ? DirectCall<In(Parameters...)>::bind(name, overload)
                  : DirectCall<Tensor(Parameters...)>::bind(name, overload);
}

void bind_functions(py::module_& module) {
  module.def("in_turn", in_turn);
  module.def("direct_rows",
             bind_write<Borrowed, Listed<Maybe>, Updates, int64_t, Text, Maybe, Maybe>);
  module.def("direct_row", bind_write<Borrowed, SymInt, Updates, int64_t, Text>);
  module.def("direct_coordinates", bind_write<Borrowed, Listed<In>, Updates, Text>);
  module.attr("read_rows") =
      DirectCall<Tensor(Borrowed, Listed<Maybe>, int64_t, Text, Maybe, Maybe)>::bind(
          "alias_inplace_read", "");
  module.attr("read_row") =
      DirectCall<Tensor(Borrowed, SymInt, int64_t, Text)>::bind("alias_inplace_read", "int");
  module.attr("gather_nd") =
      DirectCall<Tensor(In, Listed<In>, int64_t, Text, const at::Scalar&)>::bind("gather_nd", "");
  module.attr("segment_reduce") =
      DirectCall<Tensor(In, In, SymInt, Text, int64_t, Maybe, Maybe, Text, Maybe, Maybe, Maybe,
                        Maybe)>::bind("segment_reduce", "");
  module.def("direct_segments",
             DirectCall<Tensor(In, In, SymInt, int64_t, Text, Maybe, Maybe)>::bind);
  using Tensors = std::vector<Tensor>;
  module.attr("torch_scatter") =
      DirectCall<Tensors(In, In, Text, Text, Text, int64_t, double, std::optional<SymInt>)>::bind(
          "_torch_scatter", "");
  module.attr("torch_scatter_") =
      DirectCall<Tensors(In, In, In, Text, Text, Text, int64_t, double)>::bind("_torch_scatter_",
                                                                               "");
  module.attr("select") = DirectCall<Tensor(In, In, In)>::bind("select", "");
  module.attr("deep_copy") = DirectCall<Tensor(In)>::bind("deep_copy", "");
  module.attr("concat") = DirectCall<Tensor(at::TensorList)>::bind("concat", "");
  module.attr("split") =
      DirectCall<std::vector<Tensor>(In, c10::SymIntArrayRef)>::bind("split", "");
}

template <class... Parameters>
void bind_writes(py::module_& module, const std::string& name) {
  module.attr(name.c_str()) = bind_write<In, Parameters..., Text>(name, "", false);
  module.attr((name + "_").c_str()) = bind_write<In, Parameters..., Text>(name + "_", "", true);
}

// Each has the name of its operator.
void bind_spellings(py::module_ module) {
  using Number = const at::Scalar&;
  using MaybeText = std::optional<Text>;
  for (const char* name : {"_index_select", "_gather_elements"}) {
    module.attr(name) = DirectCall<Tensor(In, int64_t, Listed<In>, Text)>::bind(name, "");
  }
  module.attr("_take_along_dim") =
      DirectCall<Tensor(In, In, std::optional<int64_t>, Text)>::bind("_take_along_dim", "");
  module.attr("_embedding") = DirectCall<Tensor(In, In, Text)>::bind("_embedding", "");
  module.attr("_embedding_bag") =
      DirectCall<Tensor(In, In, In, Maybe, Text, bool, Text)>::bind("_embedding_bag", "");
  bind_writes<int64_t, Listed<In>, In, Number>(module, "_index_add");
  bind_writes<int64_t, Listed<In>, In>(module, "_index_copy");
  bind_writes<int64_t, Listed<In>, In, Text, bool>(module, "_index_reduce");
  bind_writes<const c10::List<OptionalTensor>&, In, bool>(module, "_index_put");
  bind_writes<int64_t, Listed<In>, In, MaybeText>(module, "_scatter_elements");
  bind_writes<int64_t, Listed<In>, Number, MaybeText>(module, "_scatter_number");
  bind_writes<int64_t, Listed<In>, In, Text, bool>(module, "_scatter_reduce");
}

}  // namespace
}  // namespace torch_inplace::ops::direct

void torch_inplace::ops::bind_direct_calls(py::module_& module) {
  direct::bind_functions(module);
  direct::bind_spellings(module.def_submodule("spellings"));
}
