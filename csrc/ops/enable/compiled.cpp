// The operators that stand for ATen's indexed writes in a graph that is compiled under `enable`.
// Each takes the arguments of ATen's, and serves the call whether or not the switch is on. A write
// also takes the reason why it was not fused, for the log.
//
// Saved AOTInductor packages name them: a schema may only gain arguments that have defaults.
#include <torch/library.h>

#include "ops/base/memory.h"
#include "ops/enable/serving.h"

namespace torch_inplace::ops::enable::compiled {
namespace {

struct StandIn {
  const char *name, *overload;
  const char* parameters;  // after the first tensor
  // Unless its result is a fresh tensor, it has an in-place form, with a trailing underscore.
  enum { Fresh, Contiguous, LikeSelf } result;
  const char* served = nullptr;  // ATen's name, if that is another
  bool waits = false;            // for a size that data decides, which no CUDA graph can capture
};

#define TI_VECTOR "int dim, Tensor index, Tensor source"
#define TI_PUT "Tensor?[] indices, Tensor values, bool accumulate"

constexpr StandIn kStandIns[] = {
    {"index_put", "", TI_PUT, StandIn::LikeSelf},
    {"index_put", "masked", TI_PUT, StandIn::LikeSelf, "index_put", /*waits=*/true},
    {"put", "", "Tensor index, Tensor source, bool accumulate", StandIn::LikeSelf},
    {"index_add", "", TI_VECTOR ", Scalar alpha", StandIn::Contiguous},
    {"index_copy", "", TI_VECTOR, StandIn::Contiguous},
    {"index_reduce", "", TI_VECTOR ", str reduce, bool include_self", StandIn::Contiguous},
    {"scatter", "src", TI_VECTOR, StandIn::Contiguous},
    {"scatter", "reduce", TI_VECTOR ", str reduce", StandIn::Contiguous},
    {"scatter", "value_reduce", "int dim, Tensor index, Scalar value, str reduce",
     StandIn::Contiguous},
    {"scatter_add", "", TI_VECTOR, StandIn::Contiguous},
    {"scatter_reduce", "two", TI_VECTOR ", str reduce, bool include_self", StandIn::Contiguous},
    {"max_unpool2d", "", "Tensor indices, SymInt[] output_size", StandIn::Fresh},
    {"max_unpool3d", "", "Tensor indices, SymInt[] output_size, int[] stride, int[] padding",
     StandIn::Fresh},
    {"bincount", "", "Tensor? weights, SymInt minlength", StandIn::Fresh, nullptr, /*waits=*/true},
    {"embedding_backward", "",
     "Tensor indices, SymInt num_weights, SymInt padding_idx, bool scale_grad_by_freq",
     StandIn::Fresh, "embedding_dense_backward"},
    {"embedding_bag_backward", "",
     "Tensor indices, Tensor offsets, Tensor offset2bag, Tensor bag_size, Tensor maximum_indices, "
     "SymInt num_weights, bool scale_grad_by_freq, int mode, bool sparse, "
     "Tensor? per_sample_weights, int padding_idx",
     StandIn::Fresh, "_embedding_bag_backward"},
};

#undef TI_VECTOR
#undef TI_PUT

std::string name_of(const StandIn& stand_in, bool in_place = false) {
  return c10::str(stand_in.name, in_place ? "_" : "", *stand_in.overload ? "." : "",
                  stand_in.overload);
}

const Served& served_as(const StandIn& stand_in) {
  const std::string name = stand_in.served ? stand_in.served : name_of(stand_in);
  const auto all = served_operators();
  return *std::find_if(all.begin(), all.end(),
                       [&](const Served& each) { return enable::name_of(each) == name; });
}

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(const StandIn& stand_in, bool in_place)
      : stand_in_(stand_in), served_(served_as(stand_in)), in_place_(in_place) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    torch::jit::Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    if (stand_in_.result != StandIn::Fresh) {
      count_fusion(torch::jit::pop(arguments).toStringView());
      prepare_inputs(op.schema(), arguments);
    }
    // This gives the very strides that the fake kernel promised.
    const bool writes_a_copy = !in_place_ && stand_in_.result == StandIn::LikeSelf;
    if (writes_a_copy) arguments[0] = copy_of(arguments[0].toTensor());
    const bool writes_self = in_place_ || writes_a_copy;
    const Outcome outcome = attempt(served_, arguments, writes_self);
    Tensor result;
    if (const Tensor* const ours = std::get_if<Tensor>(&outcome)) {
      count(served_.logged_name());
      result = *ours;
    } else {
      // If the switch is on, it counts this call, or refuses it.
      aten_operator(served_, writes_self).callBoxed(arguments);
      result = arguments[0].toTensor();
    }
    if (!in_place_) stack->emplace_back(writes_self ? result : result.contiguous());
  }

 private:
  // Inductor removes the copies that kept an input apart from the destination, and leaves the
  // conversion of values to its own loops.
  void prepare_inputs(const c10::FunctionSchema& schema, torch::jit::Stack& arguments) const {
    const Tensor self = arguments[0].toTensor();
    const auto apart = [&](const c10::IValue& item) -> OptionalTensor {
      if (!item.isTensor() || !item.toTensor().defined()) return std::nullopt;
      return readable(item.toTensor(), in_place_ ? self : Tensor());
    };
    for (size_t at = 1; at < arguments.size(); ++at) {
      c10::IValue& argument = arguments[at];
      const std::string& name = schema.arguments()[at].name();
      if (name == "source" || name == "values")
        argument = argument.toTensor().to(self.scalar_type());
      if (argument.isTensor()) argument = apart(argument);
      if (argument.isList())
        argument = c10::List<OptionalTensor>(c10::fmap(argument.toListRef(), apart));
    }
  }

  const StandIn& stand_in_;
  const Served& served_;
  const bool in_place_;
};

void define(torch::Library& library, const StandIn& stand_in, bool in_place) {
  const std::string name = name_of(stand_in, in_place);
  const bool keeps_strides = !in_place && stand_in.result == StandIn::LikeSelf;
  std::vector<at::Tag> tags{keeps_strides ? at::Tag::needs_exact_strides
                                          : at::Tag::flexible_layout};
  if (stand_in.waits) tags.push_back(at::Tag::cudagraph_unsafe);
  library.def(c10::str(name, in_place ? "(Tensor(a!) x, " : "(Tensor x, ", stand_in.parameters,
                       stand_in.result == StandIn::Fresh ? "" : ", str unfused=\"\"",
                       in_place ? ") -> ()" : ") -> Tensor")
                  .c_str(),
              std::as_const(tags));
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd,
                                             torch::CppFunction::makeFromBoxedFunctor(
                                                 std::make_unique<Kernel>(stand_in, in_place))));
}

}  // namespace

TORCH_LIBRARY(torch_inplace_enabled, library) {
  for (const StandIn& stand_in : kStandIns) {
    define(library, stand_in, /*in_place=*/false);
    if (stand_in.result != StandIn::Fresh) define(library, stand_in, /*in_place=*/true);
  }
}

}  // namespace torch_inplace::ops::enable::compiled

std::map<std::string, std::string> torch_inplace::ops::enable::stand_ins() {
  std::map<std::string, std::string> names;
  for (const auto& each : compiled::kStandIns)
    names[compiled::name_of(each)] = name_of(compiled::served_as(each));
  return names;
}
