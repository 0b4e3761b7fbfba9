#include "ops/base/collector.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/hash.h>

#include <unordered_map>

#include "cpu/tuning.h"
#include "ops/base/fork_safe_mutex.h"

namespace torch_inplace::ops {
namespace {

using torch::autograd::Edge;

// The gradients of some reads of one tensor, not yet added up.
class PendingReads {
 public:
  // One read's gradient.
  struct Rows {
    uint64_t sequence_number;
    Address address;
    Tensor values;
  };

  void put(Rows rows) {
    elements_ += rows.values.numel();
    reads_.push_back(std::move(rows));
  }

  bool is_empty() const { return reads_.empty(); }
  int64_t elements() const { return elements_; }
  const Tensor& some_values() const { return reads_[0].values; }

  // Adds the last read first, whatever order the engine's threads brought them in.
  Tensor added_to(Tensor total) && {
    c10::SmallVector<const Rows*, 1> order;
    for (const Rows& each : reads_) order.push_back(&each);
    std::sort(order.begin(), order.end(), [](const Rows* a, const Rows* b) {
      return std::tie(b->sequence_number, a) < std::tie(a->sequence_number, b);
    });
    total = scatter_gradient(std::move(total), order[0]->address, order[0]->values, Add::kName);
    // The total is now ours alone, even under create_graph.
    for (size_t at = 1; at < order.size(); ++at) {
      inner::scatter_(total, order[at]->address, order[at]->values, Add::kName);
    }
    return total;
  }

 private:
  c10::SmallVector<Rows, 1> reads_;
  int64_t elements_ = 0;
};

class Collector final : public torch::autograd::Node {
 public:
  // The highest sequence number has it run as soon as it is ready, however long ago it was made.
  Collector(const Tensor& x, Edge edge)
      : Node(UINT64_MAX, {std::move(edge)}), elements_(x.numel()) {
    expect_gradient_like(*this, x);
  }

  // Assigning to `x.data` changes a tensor and keeps its node.
  bool serves(const Tensor& x) const {
    return input_metadata(0).dtype() == x.dtype() && input_metadata(0).device() == x.device() &&
           input_metadata(0).shape_as_dim_vector() == x.sym_sizes();
  }

  // Keeps a read's gradient for later in this backward pass. Once they are as large as the
  // tensor that was read, it is added up and returned instead, which bounds memory and is still
  // linear.
  Tensor collect(PendingReads::Rows rows) {
    const std::shared_ptr<PendingReads> pending = find_pending(/*create=*/true);
    const bool is_full = pending->elements() + rows.values.numel() >= elements_;
    // A view could keep far more memory alive, and another owner could write it meanwhile.
    if (!is_full &&
        (rows.values.storage().nbytes() > rows.values.nbytes() || !is_sole_owner(rows.values))) {
      rows.values = inner::copy(rows.values);
    }
    pending->put(std::move(rows));
    return is_full ? add_up(*pending, {}) : Tensor();
  }

  std::string name() const override { return "CollectReadsBackward"; }

  // Under compiled autograd no read leaves anything here.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs&) const override {}
  Tensors apply_with_saved(const Tensors& gradients,
                           torch::dynamo::autograd::SwapSavedVariables&) override {
    return gradients;
  }

 protected:
  Tensors apply(Tensors&& gradients) override {
    const std::shared_ptr<PendingReads> pending = find_pending(/*create=*/false);
    if (pending && !pending->is_empty()) gradients[0] = add_up(*pending, std::move(gradients[0]));
    return std::move(gradients);
  }

 private:
  // Empties the list. An undefined total stands for zeros.
  Tensor add_up(PendingReads& pending, Tensor total) const {
    if (!total.defined())
      total = zero_of(pending.some_values(), input_metadata(0).shape_as_dim_vector());
    return std::exchange(pending, {}).added_to(std::move(total));
  }

  // Backward passes may overlap or nest, so each has its own list. The pass owns it, and so frees
  // it on failure too. Within a pass, the nodes of one device run one at a time.
  std::shared_ptr<PendingReads> find_pending(bool create) {
    const int pass = current_backward_pass();
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto ended = [](const auto& each) { return each.second.expired(); };
    pending_.erase(std::remove_if(pending_.begin(), pending_.end(), ended), pending_.end());
    for (const auto& [owner, pending] : pending_) {
      if (owner == pass) return pending.lock();
    }
    if (!create) return nullptr;
    const auto pending = std::make_shared<PendingReads>();
    keep_until_the_pass_ends(pending);
    pending_.emplace_back(pass, pending);
    return pending;
  }

  const int64_t elements_;
  c10::SmallVector<std::pair<int, std::weak_ptr<PendingReads>>, 1> pending_;
};

// Makes a collector known to later reads and writes, for as long as a read holds this.
//
// The table cannot point weakly at the node itself. When torch frees a graph, it strips the edges
// from a node that has one owner left, and another thread could take up that node meanwhile.
class Listing {
 public:
  // The engine orders only the gradients that it sees, so a collector serves one stream.
  using Key = std::tuple<const void*, uint32_t, c10::StreamId>;

  Listing(Key key, Backward::Pointer node) : collector(std::move(node)), key_(key) {}

  ~Listing() {
    const std::lock_guard lock(mutex_);
    const auto row = table_.find(key_);
    if (row != table_.end() && row->second.expired()) table_.erase(row);
  }

  static std::shared_ptr<Listing> find(const Tensor& x, bool create) {
    Edge edge = gradient_edge_of(x);
    const c10::Stream stream = c10::impl::VirtualGuardImpl(x.device().type()).getStream(x.device());
    const Key key{edge.function.get(), edge.input_nr, stream.id()};
    std::shared_ptr<Listing> listing = look_up(key);
    // Making or freeing a node may take the GIL, so neither happens under the lock.
    if (!listing && create) {
      listing = offer(std::make_shared<Listing>(key, make_node<Collector>(x, std::move(edge))));
    }
    return listing && static_cast<Collector&>(*listing->collector).serves(x) ? listing : nullptr;
  }

  const Backward::Pointer collector;

 private:
  using Table = std::unordered_map<Key, std::weak_ptr<Listing>, c10::hash<Key>>;

  static std::shared_ptr<Listing> look_up(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto row = table_.find(key);
    return row == table_.end() ? nullptr : row->second.lock();
  }

  // Returns another thread's, if that came first.
  static std::shared_ptr<Listing> offer(const std::shared_ptr<Listing>& listing) {
    const std::lock_guard lock(mutex_);
    std::weak_ptr<Listing>& row = table_[listing->key_];
    if (std::shared_ptr<Listing> earlier = row.lock()) return earlier;
    row = listing;
    return listing;
  }

  const Key key_;
  static inline std::mutex& mutex_ = fork_safe_mutex<Listing>();
  // Never destroyed, since graphs outlive static objects.
  static inline Table& table_ = *new Table;
};

// A collector takes longer than a small tensor's whole gradient. Leaving it out changes the order
// in which several reads are summed to PyTorch's, so only PyTorch's spellings do, which set
// `from_end`.
bool repays_collecting(const Tensor& x, const Address& address) {
  return !address.from_end.has_value() || x.numel() > 4 * cpu::kManyElements;
}

}  // namespace

Backward::Pointer read_node(const Tensor& x, const Address& address) {
  Address saved = lasting(address, check_address(x, address));
  const bool is_ordinary = is_plain(x) && (!address.index || is_plain(*address.index));
  std::shared_ptr<Listing> listing =
      is_ordinary && repays_collecting(x, address) ? Listing::find(x, /*create=*/true) : nullptr;
  const auto rule = [](Backward& self, Tensor& slices, const Address& where,
                       c10::SymIntArrayRef shape, bool collected) -> Tensors {
    if (!self.needs(0)) return {Tensor()};
    if (!collected || self.is_replayed() || !is_plain(slices) || is_lazy_zero(slices) ||
        current_backward_pass() < 0) {
      return {inner::scatter(zero_of(slices, shape), where, slices, Add::kName)};
    }
    auto& collector = static_cast<Collector&>(*self.next_edge(0).function);
    return {collector.collect({self.sequence_nr(), where, std::move(slices)})};
  };
  const auto node = Backward::create("GatherBackward", {x}, {}, rule, std::move(saved),
                                     Shape(x.sym_sizes()), listing != nullptr);
  if (listing) {
    node->set_next_edge(0, {listing->collector, 0});
    node->hold(std::move(listing));
  }
  return node;
}

Backward::Pointer collector_of(const Tensor& x) {
  // A write to a view replaces the history of its base.
  if (!compute_requires_grad(x) || x.is_view() || !is_plain(x)) return {};
  const std::shared_ptr<Listing> listing = Listing::find(x, /*create=*/false);
  return listing ? listing->collector : Backward::Pointer();
}

}  // namespace torch_inplace::ops
