#include "ops/base/node.h"

#include <torch/csrc/dynamo/compiled_autograd.h>

namespace torch_inplace::ops {

const std::type_info& backward_node_type() { return typeid(Backward); }

Tensors Backward::apply(Tensors&& gradients) {
  const std::lock_guard<std::mutex> lock(mutex_);
  Tensor& gradient = gradients[0];
  if (!gradient.defined()) return Tensors(inputs());
  // A sparse embedding gives its table a sparse gradient.
  if (gradient.layout() != at::kStrided) gradient = gradient.to_dense();
  return rule_(*this, gradient, nullptr);
}

void Backward::compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const {
  std::string key;
  Tensor none;
  rule_(const_cast<Backward&>(*this), none, &key);
  args.collect(name() + key);
  for (size_t at = 0; at < saved_.size(); ++at) args.collect(saved_[at], is_result(at));
}

// Puts a call of the rule into compiled autograd's graph, with the saved tensors as its arguments.
Tensors Backward::apply_with_saved(const Tensors& gradients,
                                   torch::dynamo::autograd::SwapSavedVariables& swapped) {
  namespace compiled = torch::dynamo::autograd;
  swapped.before(saved_);
  std::vector<c10::IValue> arguments;
  for (size_t at = 0; at < saved_.size(); ++at) {
    arguments.emplace_back(is_result(at) ? saved_result() : saved(at));
  }
  std::vector<bool> needed;
  for (size_t input = 0; input < inputs(); ++input) needed.push_back(needs(input));
  const auto replay = [name = name_, rule = rule_, needed](
                          const Tensors& given, const std::vector<c10::IValue>& tensors) {
    const Replay state{c10::fmap(tensors, [](const auto& each) { return each.toTensor(); }),
                       needed};
    const auto stand_in = make_node<Backward>(name, rule);
    stand_in->replay_ = &state;
    return stand_in->apply(Tensors(given));
  };
  const auto& compiler = compiled::getPyCompilerInterface();
  const std::string bound =
      compiler->bind_function(swapped.get_py_compiler(), name(), replay,
                              std::vector<at::TypePtr>(arguments.size(), at::TensorType::get()),
                              /*is_custom_function=*/true);
  using Metadata = std::vector<std::optional<torch::autograd::InputMetadata>>;
  Tensors results = compiler->call_function(
      swapped.get_py_compiler(), "apply_functional", bound, gradients, arguments,
      compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
  swapped.after(saved_);
  return results;
}

}  // namespace torch_inplace::ops
