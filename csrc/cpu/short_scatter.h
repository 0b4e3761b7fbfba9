// The schedules for slices that come in short parts, where instructions count as much as memory.
// Their loops read keys as they stand, with no Entry to decode.
#pragma once

#include <optional>

#include "cpu/context.h"
#include "cpu/loops.h"
#include "cpu/workload.h"

namespace torch_inplace::cpu {

class ShortScatter {
 public:
  static bool can_do(const ScatterCall& call, const Workload& work);

  ShortScatter(Context& context, const ScatterCall& call, const Workload& work, int threads);

  // Gives the same part of every slice to one thread.
  Fault by_parts() const;

  // For a lone part. Cuts the list between keys, or does nothing if they prove not to be sorted.
  std::optional<Fault> by_sorted_keys() const;

  // For a lone part. Each bucket has one owner, and all memory is read and written in order.
  Fault by_buckets() const;

 private:
  Fault by_plain_vector() const;

  int64_t room_for(int64_t keys) const {
    return work_.rounds_once ? 2 * keys * size_ * sizeof(float) : 0;
  }
  // With a gap, so that two threads' rooms share no line.
  int64_t room_apart_for(int64_t keys) const {
    return work_.rounds_once ? room_for(keys) + 2 * kLineBytes : 0;
  }

  // Combines the updates that `list_all(combine)` shows, about `expected` of them, into some keys
  // of a part, and returns false if an index is bad. Given `room`, it works on a copy there, and
  // has then written nothing.
  template <class ListAll>
  bool write(char* part, Range keys, int64_t expected, char* room, ListAll&& list_all) const;

  void write_part(int64_t part, const Key* list, Range entries, Range keys, char* room) const;

  Context& context_;
  const ScatterCall& call_;
  const Plan& plan_;
  const Workload& work_;
  const KeyedLoop combine_;
  const HalfLoops& halves_;
  const int64_t size_;  // of a part
  const int threads_;
};

}  // namespace torch_inplace::cpu
