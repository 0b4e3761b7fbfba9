// A thread moves packs of 16 bytes where the arrays are aligned for it, and single elements
// otherwise. It reads only the elements that it writes, so the result may be either side.
#include "cuda/backend.h"
#include "cuda/grid.cuh"
#include "cuda/layout.h"

namespace torch_inplace::cuda {
namespace {

template <class W, int kLanes>
struct Sides {
  using Column = Word<W, kLanes>;

  SelectCall call;
  Divisor span;

  TI_DEVICE int64_t elements() const { return call.conditions * call.span; }
  TI_DEVICE Column* result(int64_t pack) const { return static_cast<Column*>(call.result) + pack; }

  TI_DEVICE SelectCall::Side side(bool condition) const {
    return {condition ? call.if_true.data : call.if_false.data,
            condition ? call.if_true.broadcast : call.if_false.broadcast};
  }

  static TI_DEVICE Column load(SelectCall::Side side, int64_t pack) {
    if (!side.broadcast) return static_cast<const Column*>(side.data)[pack];
    const W element = *static_cast<const W*>(side.data);
    Pack<W, kLanes> column;
    TI_UNROLL(kLanes)
    for (int lane = 0; lane < kLanes; ++lane) column.lanes[lane] = element;
    return bit_cast<Column>(column);
  }

  // The slow way, for a pack that the end of a row or of the arrays cuts in two.
  TI_DEVICE void select_singly(int64_t pack) const {
    TI_UNROLL(1)
    for (int64_t at = pack * kLanes; at < (pack + 1) * kLanes && at < elements(); ++at) {
      const SelectCall::Side from = side(call.condition[span.divide(at).quotient]);
      if (from.data == call.result) continue;
      static_cast<W*>(call.result)[at] = static_cast<const W*>(from.data)[from.broadcast ? 0 : at];
    }
  }
};

// One condition for each row, or for everything. Only the chosen side is read, and not even that
// if it is the result.
template <class W, int kLanes>
struct SelectRows : Sides<W, kLanes> {
  TI_DEVICE void operator()(Thread thread) const {
    const SelectCall& call = this->call;
    const int64_t packs = ceil_div(this->elements(), kLanes);
    move_items(thread, packs, [&](int64_t pack) -> Move<Word<W, kLanes>> {
      const int64_t row = this->span.divide(pack * kLanes).quotient;
      if (kLanes > 1 && (pack + 1) * kLanes > (row + 1) * call.span) {
        this->select_singly(pack);
        return {};
      }
      const SelectCall::Side side = this->side(call.condition[row]);
      if (side.data == call.result) return {};
      return {this->result(pack), this->load(side, pack)};
    });
  }
};

// One condition for each element. Both sides are read, so that no load waits for another.
template <class W, int kLanes>
struct SelectElements : Sides<W, kLanes> {
  TI_DEVICE void operator()(Thread thread) const {
    const SelectCall& call = this->call;
    for_each_item(thread, ceil_div(call.conditions, kLanes), [&](int64_t pack) {
      if ((pack + 1) * kLanes > call.conditions) return this->select_singly(pack);
      const auto flags = reinterpret_cast<const Word<uint8_t, kLanes>*>(call.condition)[pack];
      const auto true_word = this->load(call.if_true, pack);
      const auto false_word = this->load(call.if_false, pack);
      const auto conditions = bit_cast<Pack<uint8_t, kLanes>>(flags);
      const auto if_true = bit_cast<Pack<W, kLanes>>(true_word);
      auto chosen = bit_cast<Pack<W, kLanes>>(false_word);
      unsigned kept = 0;  // a bit for each lane that the result holds already
      TI_UNROLL(kLanes)
      for (int lane = 0; lane < kLanes; ++lane) {
        if (conditions.lanes[lane]) chosen.lanes[lane] = if_true.lanes[lane];
        kept |= unsigned{this->side(conditions.lanes[lane]).data == call.result} << lane;
      }
      if (kept == 0) {
        *this->result(pack) = bit_cast<Word<W, kLanes>>(chosen);
        return;
      }
      TI_UNROLL(kLanes)
      for (int lane = 0; lane < kLanes; ++lane) {
        if (kept >> lane & 1) continue;
        static_cast<W*>(call.result)[pack * kLanes + lane] = chosen.lanes[lane];
      }
    });
  }
};

bool is_aligned(const void* data, int bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

bool packs_fit(const SelectCall& call, int lanes) {
  for (const SelectCall::Side& side : {call.if_true, call.if_false}) {
    if (!side.broadcast && !is_aligned(side.data, kWidestAccess)) return false;
  }
  if (!is_aligned(call.result, kWidestAccess)) return false;
  if (call.span == 1) return is_aligned(call.condition, lanes);
  // Rows that end inside a pack must be long enough for most warps to meet no such end.
  return call.span % lanes == 0 || call.span >= 64 * lanes;
}

template <class W, int kLanes>
void select_as(Context& context, const SelectCall& call) {
  const int64_t packs = ceil_div(call.conditions * call.span, kLanes);
  const Sides<W, kLanes> sides{call, Divisor::of(call.span)};
  if (call.span == 1) {
    launch_over(context, packs, SelectElements<W, kLanes>{sides});
  } else {
    launch_over(context, packs, SelectRows<W, kLanes>{sides}, kInFlight);
  }
}

}  // namespace

void select(Context& context, const SelectCall& call) {
  visit_width(call.width, [&](auto tag) {
    using W = Word<typename decltype(tag)::type>;
    constexpr int kLanes = kWidestAccess / sizeof(W);
    if (packs_fit(call, kLanes)) return select_as<W, kLanes>(context, call);
    select_as<W, 1>(context, call);
  });
}

}  // namespace torch_inplace::cuda
