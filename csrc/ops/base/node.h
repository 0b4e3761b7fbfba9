// The autograd node of all our operators, and the steps that ATen's generated kernels take with
// one.
//
// torch::autograd::Function would be shorter, but torch.func refuses it.
#pragma once

#include <ATen/ScalarOps.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/version.h>

#include "ops/base/operators.h"

namespace torch_inplace::ops {

using Tensors = std::vector<Tensor>;

// Whether a constant for use beside it can be made without the dispatcher, in a tenth of the time.
inline bool takes_bare_constants(const Tensor& tensor) {
  return tensor.is_cpu() && is_plain(tensor) && element_of(tensor).dtype != Dtype::Opaque;
}

inline Tensor bare_constant(int value, at::ScalarType dtype, c10::SymIntArrayRef shape = {}) {
  Tensor constant = at::detail::scalar_tensor_static(value, dtype, at::kCPU);
  // A copy keeps the strides of a lone element, so those must be the usual ones.
  Shape strides;
  for (const SymInt& size : shape) strides.push_back(size == 1 ? 1 : 0);
  if (!shape.empty()) set_layout(constant, shape, strides);
  return constant;
}

// One number, expanded to a shape. It is of the tensor's subclass, which ATen's arithmetic may
// need.
inline Tensor filled(const Tensor& like, int number, c10::SymIntArrayRef shape,
                     at::ScalarType dtype) {
  if (takes_bare_constants(like)) return bare_constant(number, dtype, shape);
  return like.new_full({}, number, dtype).expand_symint(shape);
}

// One zero of the tensor's dtype, and of no subclass.
inline Tensor zero_of(const Tensor& tensor, c10::SymIntArrayRef shape = {}) {
  if (takes_bare_constants(tensor)) return bare_constant(0, tensor.scalar_type(), shape);
  const Tensor zero = at::zeros({}, tensor.options());
  return shape.empty() ? zero : zero.expand_symint(shape);
}

template <class Node, class... Arguments>
auto make_node(Arguments&&... arguments) {
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13
  return std::shared_ptr<Node>(new Node(std::forward<Arguments>(arguments)...),
                               torch::autograd::deleteNode);
#else
  return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
#endif
}

class Backward : public torch::autograd::Node {
 public:
  using Pointer = decltype(torch::autograd::Edge::function);

  // `rule(node, gradient, state...)` turns the output's gradient into the inputs'. It captures
  // nothing. Tensors are `saved`, so that they are checked, released and seen by checkpointing like
  // any others, and so are those of an Address or Edges among the state. The printed form of the
  // rest is the key of compiled autograd's cache.
  template <class Rule, class... State>
  static auto create(const char* name, at::TensorList inputs, at::TensorList saved, Rule rule,
                     State... state) {
    static_assert(std::is_empty_v<Rule> && (kHasFields<State> + ... + 0) <= 1);
    c10::SmallVector<Tensor, 5> all(saved.begin(), saved.end());
    (visit_tensors(state, [&](Tensor& each) { all.push_back(std::move(each)); }), ...);
    auto node =
        make_node<Backward>(name,
                            [rule, state..., first = saved.size()](Backward& self, Tensor& gradient,
                                                                   std::string* key) -> Tensors {
                              if (!key) return rule(self, gradient, self.restored(state, first)...);
                              (key->append(printed(state)), ...);
                              return {};
                            });
    node->set_next_edges(torch::autograd::collect_next_edges(inputs));
    for (const Tensor& tensor : all) node->saved_.emplace_back(tensor, /*is_output=*/false);
    return node;
  }

  // Runs the rule, or else only writes its key.
  using BoundRule = std::function<Tensors(Backward& node, Tensor& gradient, std::string* key)>;

  Backward(const char* name, BoundRule rule) : name_(name), rule_(std::move(rule)) {}

  // Keeps `object` as long as the saved tensors. torch releases those before it follows a dying
  // node's edges, so an object that holds the next node does not make freeing a graph recursive.
  void hold(std::shared_ptr<void> object) { held_ = std::move(object); }

  // Checkpointing lets a backward pass ask for each only once.
  Tensor saved(size_t at) const { return replay_ ? replay_->saved[at] : saved_[at].unpack(); }

  // A tensor whose shape may be read in place of the gradient's. Where sizes depend on data, the
  // gradient's are symbols of their own, which the compiler cannot find in the forward graph.
  Tensor with_result_shape(const Tensor& gradient) const {
    if (!has_symbolic_layout(gradient) || replay_) return gradient;
    return zero_of(gradient, input_metadata(0).shape_as_dim_vector());
  }

  // For this node's own output, once that has its history and its tangent.
  void save_result(const Tensor& result) {
    saved_.emplace_back(result, /*is_output=*/true);
    saves_result_ = true;
  }
  Tensor saved_result() { return replay_ ? replay_->saved.back() : saved_.back().unpack(getptr()); }

  size_t inputs() const { return replay_ ? replay_->needs.size() : num_outputs(); }
  bool needs(size_t input) const {
    return replay_ ? replay_->needs[input] : task_should_compute_output(input);
  }
  // Whether compiled autograd is running the rule, apart from the graph of nodes.
  bool is_replayed() const { return replay_ != nullptr; }

  std::string name() const override { return name_; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
    held_.reset();
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override;
  Tensors apply_with_saved(const Tensors& gradients,
                           torch::dynamo::autograd::SwapSavedVariables& swapped) override;

 protected:
  Tensors apply(Tensors&& gradients) override;

 private:
  struct Replay {
    Tensors saved;
    std::vector<bool> needs;
  };

  template <class State>
  State restored(State state, size_t at) const {
    visit_tensors(state, [&](Tensor& each) { each = saved(at++); });
    return state;
  }

  template <class State>
  static std::string printed(const State& state) {
    if constexpr (kHasFields<State>) {
      const auto print = [](const auto&... field) { return (printed(c10::IValue(field)) + ...); };
      return std::apply(print, State::fields(state));
    } else {
      return c10::str(state, ';');
    }
  }

  bool is_result(size_t at) const { return saves_result_ && at + 1 == saved_.size(); }

  const char* name_;
  const BoundRule rule_;
  std::vector<torch::autograd::SavedVariable> saved_;
  bool saves_result_ = false;
  std::shared_ptr<void> held_;
  const Replay* replay_ = nullptr;
};

TI_EXPORT const std::type_info& backward_node_type();

using torch::autograd::compute_requires_grad;
using torch::autograd::rebase_history;
using torch::autograd::set_history;

inline torch::autograd::Edge gradient_edge_of(const Tensor& tensor) {
  return torch::autograd::impl::gradient_edge(tensor);
}

// Gives `node` an input of the plain tensor's shape and dtype, whatever `grad_dtype` that has.
inline void expect_gradient_like(torch::autograd::Node& node, const Tensor& tensor) {
  node.add_input_metadata(tensor.options(), tensor.sym_sizes(), /*is_tensor_subclass=*/false,
                          /*is_nested=*/false, tensor.scalar_type());
}

// One element for each that the tensor holds, however it was expanded.
inline Tensor unexpanded(Tensor tensor) {
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.sym_stride(axis).maybe_as_int() == 0 && is_known(tensor.sym_size(axis).sym_gt(1))) {
      tensor = tensor.narrow(axis, 0, 1);
    }
  }
  return tensor;
}

// A copy to save, so that `pos += 1` after the call is harmless. A Groups never changes.
inline OptionalTensor lasting(const OptionalTensor& index, const KeptGrouping& kept) {
  if (!index || kept) return index;
  // An expanded index stays so, and keeps its quicker kernels.
  const Tensor distinct = index->dim() > 1 ? unexpanded(*index) : *index;
  const Tensor copy = inner::copy(distinct);
  return distinct.is_same(*index) ? copy : copy.expand_symint(index->sym_sizes());
}

// For use after the call that checks it.
inline Address lasting(const Address& address, const Geometry& geometry) {
  Address result = unchecked(address, geometry);
  result.index = lasting(address.index, address.kept);
  return result;
}

// Zeros that take no memory.
inline Tensor expanded_zeros(const Tensor& tensor) { return zero_of(tensor, tensor.sym_sizes()); }

// A compiler may work a value out again for each use, and round it differently, so that it ties
// with nothing. It stores the results of our operators, so gradient rules are shown only those.
inline Tensor as_computed(const Tensor& tensor) {
  return is_tracing() ? inner::copy(tensor) : tensor;
}

// In the tensor's dtype: ATen gives a 0-d float32 times a Python number a float64 tangent.
inline Tensor tangent_or_zeros(const Tensor& tensor) {
  return has_tangent(tensor) ? tangent_of(tensor).to(tensor.scalar_type()) : expanded_zeros(tensor);
}

// Autograd's reasons to refuse an in-place operation, raised before anything is written.
inline void check_writable(const Tensor& x, bool requires_grad) {
  torch::autograd::check_inplace(x, requires_grad);
  TORCH_CHECK(!is_captured_by_transform(x),
              "under a torch.func transform, an in-place call cannot write a tensor captured from "
              "outside the function; pass it as an argument or create it inside");
}

// The same for the tangent of `x`, if it has one, which gets `values` after `x` is written.
inline void check_tangent_writable(const Tensor& x, const Tensor& values) {
  if (!has_tangent(x)) return;
  const Tensor& tangent = tangent_of(x);
  torch::autograd::check_inplace(tangent, compute_requires_grad(tangent, values));
  check_inference_write(tangent);
  TORCH_CHECK(!is_lazy_zero(tangent), "the destination's tangent is an immutable zero; clone() it");
}

// Whether a backward pass may edit this gradient, sparing a copy of it: nobody else can see it.
inline bool is_editable(const Tensor& gradient) {
  return !at::GradMode::is_enabled() && is_plain(gradient) && is_sole_owner(gradient) &&
         !is_lazy_zero(gradient) && gradient.is_non_overlapping_and_dense() &&
         !gradient.requires_grad() && !has_tangent(gradient) && !gradient.is_inference();
}

// While one lives, writes count in no version. It is for tensors that nobody else has seen yet.
struct Unversioned {
  const c10::impl::ExcludeDispatchKeyGuard guard{c10::DispatchKey::ADInplaceOrView};
};

// Editing the gradient in place is what makes a loop of writes linear in time.
inline Tensor scatter_gradient(Tensor gradient, const Address& address, const Tensor& updates,
                               std::string_view reduce) {
  if (!is_editable(gradient)) return inner::scatter(gradient, address, updates, reduce);
  const Unversioned unseen;
  inner::scatter_(gradient, address, updates, reduce);
  return gradient;
}

// Runs an operator's kernel from its autograd kernel.
template <class Call>
auto below_autograd(Call&& call) {
  const at::AutoDispatchBelowAutograd guard;
  return call();
}

}  // namespace torch_inplace::ops
