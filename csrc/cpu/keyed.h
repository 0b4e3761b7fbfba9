// The schedules for slices that come in short pieces, where instructions count as much as memory.
// Their loops read keys as they stand, with no Entry to decode.
#pragma once

#include <optional>

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

class KeyedScatter {
 public:
  // A slice's pieces are its runs, or its single elements if it is `crosswise`.
  KeyedScatter(Context& context, const ScatterCall& call, bool crosswise, int threads);

  bool is_possible() const;
  // The same piece of every slice is a column.
  int64_t columns() const { return plan_.slice.numel() / size_; }

  // Lists the keys, and then gives each column to one thread.
  Fault by_keys() const;

  // For a lone column. Reads a plain vector of indices as it is, since a list would double the
  // cost.
  Fault by_one_thread() const;

  // For a lone column. Cuts the list between keys, or does nothing if they prove not to be sorted.
  std::optional<Fault> by_sorted_keys() const;

  // For a lone column. Each bucket has one owner, and all memory is read and written in order.
  Fault by_buckets() const;

 private:
  bool rounds_once() const { return loops_.wide_width != plan_.element.width; }
  bool can_copy() const;
  int64_t bytes_to_copy(int64_t keys) const { return 2 * keys * size_ * loops_.wide_width; }
  int64_t room_for(int64_t keys) const { return rounds_once() ? bytes_to_copy(keys) : 0; }

  // Combines the updates that `list_all(combine)` shows, about `expected` of them, into some keys
  // of a column, and returns false if an index is bad. Given `room`, it works on a copy there, and
  // has then written nothing.
  template <class ListAll>
  bool write(char* column, Range keys, int64_t expected, char* room, ListAll&& list_all) const;

  void write_column(int64_t column, const Key* list, Range entries, Range keys, char* room) const;

  Context& context_;
  const ScatterCall& call_;
  const Plan& plan_;
  const KeyedLoops loops_;
  const int64_t size_;  // of a piece
  const int threads_;
};

}  // namespace torch_inplace::cpu
