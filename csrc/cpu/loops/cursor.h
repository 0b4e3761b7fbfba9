// How loops find an element by its offset in bytes, and an entry's run in both tensors.
#pragma once

template <class T>
TI_INLINE const T& read(const char* start, int64_t offset) {
  return *reinterpret_cast<const T*>(start + offset);
}

// A Run with its element type. A local copy also tells the compiler that no store changes it.
template <class T>
struct Cursor : Run {
  TI_INLINE Entry key(Entry entry) const { return entry >> shift; }
  TI_INLINE T* indexed_run(Entry entry) const {
    return reinterpret_cast<T*>(indexed + key(entry) * key_bytes);
  }
  TI_INLINE T* listed_run(Entry entry) const {
    return reinterpret_cast<T*>(listed + (entry & ((Entry{1} << shift) - 1)) * entry_bytes);
  }
  TI_INLINE bool contiguous() const { return axis.indexed_stride == 1 && axis.listed_stride == 1; }
  TI_INLINE bool is_short() const {
    return axis.size == 1 || (contiguous() && axis.size < kPerLine<T>);
  }

  // The hardware follows a long run by itself once it has seen the start.
  TI_INLINE void prefetch_start(const T* run, int64_t stride) const {
    prefetch_near(run);
    if (stride == 1 && axis.size > kPerLine<T>) {
      prefetch(run, kLineBytes, std::min<int64_t>(axis.size * sizeof(T), 256) - kLineBytes);
    }
  }
};

// Calls `visit(indexed offset, listed offset)` for each element, in pairs to halve the branches.
template <class Visit>
TI_INLINE void for_strided(SliceAxis axis, Visit visit) {
  Offsets at{0, 0};
  for (int64_t pairs = axis.size / 2; pairs > 0; --pairs) {
    visit(at.indexed, at.listed);
    visit(at.indexed + axis.indexed_stride, at.listed + axis.listed_stride);
    at = {at.indexed + 2 * axis.indexed_stride, at.listed + 2 * axis.listed_stride};
  }
  if (axis.size % 2) visit(at.indexed, at.listed);
}
