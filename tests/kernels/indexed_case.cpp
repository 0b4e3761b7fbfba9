// The loops here share the functors with the kernels, and nothing else: no plan and no index rule.
#include "indexed_case.h"

#include <map>
#include <sstream>

namespace torch_inplace::testing {
namespace {

constexpr int64_t kSkipped = -1, kBad = -2;

Sizes operator+(Sizes a, const Sizes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Sizes or_contiguous(Sizes strides, const Sizes& shape) {
  if (!strides.empty()) return strides;
  strides.assign(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

// The offset of every element, in row-major order.
Sizes offsets(const Sizes& shape, const int64_t* strides) {
  Sizes all{0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Sizes longer;
    for (const int64_t offset : all) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    all.swap(longer);
  }
  return all;
}

// A tensor of random values. All positions count bytes.
struct Tensor {
  Sizes strides, elements;
  int width;
  Buffer buffer;

  Tensor(const Sizes& shape, const Sizes& wanted_strides, Element element, int offset)
      : strides(or_contiguous(wanted_strides, shape)),
        elements(offsets(shape, strides.data())),
        width(element.width),
        buffer(elements.empty() ? 0 : (elements.back() + 1) * width, offset * width) {
    for (const int64_t at : elements) randomise((*this)[at], element);
  }

  uint8_t* operator[](int64_t offset) const { return buffer.data() + offset * width; }

  // Includes the gaps between elements, unless there are gigabytes of them.
  std::vector<uint8_t> save() const {
    if (!buffer.is_huge()) return buffer.bytes();
    std::vector<uint8_t> bytes;
    for (const int64_t at : elements) bytes.insert(bytes.end(), (*this)[at], (*this)[at + 1]);
    return bytes;
  }

  bool holds(const std::vector<uint8_t>& bytes) const {
    return buffer.is_huge() ? save() == bytes
                            : std::equal(bytes.begin(), bytes.end(), buffer.data());
  }

  void restore(const std::vector<uint8_t>& bytes) const {
    if (!buffer.is_huge()) return void(std::copy(bytes.begin(), bytes.end(), buffer.data()));
    for (size_t i = 0; i < elements.size(); ++i) {
      memcpy((*this)[elements[i]], &bytes[i * width], width);
    }
  }
};

int64_t position_of(__int128 index, int64_t size, Mode mode) {
  if (mode == Mode::Wrap) return size == 0 ? kBad : (index % size + size) % size;
  if (mode == Mode::RaiseFromEnd && index < 0) index += size;
  if (index >= 0 && index < size) return index;
  return mode == Mode::Drop ? kSkipped : kBad;
}

std::string describe(const Case& c) {
  std::ostringstream text;
  text << "dtype " << static_cast<int>(c.element.dtype) << ", width " << c.element.width
       << ", reduction " << c.reduction << ", mode " << static_cast<int>(c.mode) << ", "
       << c.entries << " entries, shape";
  for (const int64_t size : c.batch + c.indexed + c.inner + c.slice) text << " " << size;
  return text.str();
}

struct Problem {
  const Case& c;
  const Sizes batches;  // where each starts
  const int64_t entries;
  const int depth;
  const Tensor indexed, listed;
  Buffer index_buffer;
  Sizes indexed_slice, listed_slice;
  Sizes starts;  // of each entry's slice, or kSkipped or kBad
  Fault fault;
  Plan plan{};
  Buffer offsets_buffer, order_buffer;
  Grouping grouping;

  explicit Problem(const Case& given)
      : c(given),
        batches(offsets(
            c.batch,
            or_contiguous(c.indexed_strides, c.batch + c.indexed + c.inner + c.slice).data())),
        entries(c.entries * batches.size()),
        depth(c.indexed.size()),
        indexed(c.batch + c.indexed + c.inner + c.slice, c.indexed_strides, c.element,
                c.indexed_offset),
        listed(Sizes{entries} + c.slice, c.listed_strides, c.element, c.listed_offset),
        index_buffer(entries * depth * all_elements()[static_cast<int>(index_dtype())].width),
        indexed_slice(
            offsets(c.slice, indexed.strides.data() + c.batch.size() + depth + c.inner.size())),
        listed_slice(offsets(c.slice, listed.strides.data() + 1)),
        offsets_buffer(c.kept ? (c.indexed[0] + 1) * sizeof(Ordinal) : 0),
        order_buffer(c.kept ? entries * sizeof(Ordinal) : 0) {
    current_case = describe(c);
    make_plan();
    visit_integer(index_dtype(), [&](auto tag) { draw_indices<typename decltype(tag)::type>(); });
    const auto bad = std::find(starts.begin(), starts.end(), kBad);
    if (bad != starts.end()) fault = {Fault::BadIndex, bad - starts.begin()};
    if (c.kept) keep_grouping();
    if (c.odd_values) make_values_odd();
  }

  Dtype index_dtype() const { return c.kept ? Dtype::Int32 : c.index_dtype; }

  void keep_grouping() {
    const int64_t groups = c.indexed[0];
    auto* const keys = reinterpret_cast<int32_t*>(index_buffer.data());
    auto* const group_offsets = reinterpret_cast<Ordinal*>(offsets_buffer.data());
    auto* const order = reinterpret_cast<Ordinal*>(order_buffer.data());
    std::vector<Sizes> members(groups + 1);
    for (int64_t entry = 0; entry < entries; ++entry) {
      if (starts[entry] < 0) keys[entry] = -1;
      members[starts[entry] < 0 ? groups : keys[entry]].push_back(entry);
    }
    Ordinal place = 0;
    for (int64_t group = 0; group <= groups; ++group) {
      group_offsets[group] = place;
      for (const int64_t entry : members[group]) order[place++] = entry;
    }
    grouping = {groups, entries, group_offsets, order};
    if (std::is_sorted(order, order + entries)) grouping.order = nullptr;
    if (!c.forged) return;
    const auto anything = [&] { return random_below(9) ? random_below(entries + 2) : generator(); };
    for (int i = 0; i < 9; ++i) {
      group_offsets[random_below(groups + 1)] = anything();
      order[random_below(entries)] = anything();
      keys[random_below(entries)] = anything();
    }
  }

  void make_values_odd() {
    const float losing = c.reduction == reduction_named("min") ? 1 : -1;
    const float choices[] = {0.f, -0.f, losing, losing * INFINITY, -losing, NAN};
    visit_arithmetic(c.element.dtype, [&](auto tag) {
      using T = typename decltype(tag)::type;
      if constexpr (std::is_floating_point_v<Wide<T>>) {
        for (const Tensor* tensor : {&indexed, &listed}) {
          for (const int64_t at : tensor->elements) {
            const T value = narrow<T>(choices[random_below(random_below(9) ? 4 : 6)]);
            memcpy((*tensor)[at], &value, sizeof value);
          }
        }
      }
    });
  }

  void make_plan() {
    plan.element = c.element;
    plan.listed_entry_stride = listed.strides[0];
    Indices& indices = plan.indices;
    indices.data = c.immediate || depth == 0 ? nullptr : index_buffer.data();
    indices.dtype = index_dtype();
    indices.entries = entries;
    indices.entry_stride = c.transposed_indices ? 1 : depth;
    indices.coordinate_stride = c.transposed_indices ? entries : 1;
    indices.mode = c.mode;
    indices.depth = depth;
    indices.outer_rank = c.batch.size();
    indices.entries_per_outer = c.entries;
    const Sizes keyed = c.batch + c.indexed;
    for (size_t a = 0; a < keyed.size(); ++a) indices.axes[a] = {keyed[a], indexed.strides[a]};
    if (!c.inner.empty()) indices.inner = {c.inner[0], indexed.strides[keyed.size()]};
    plan_keys(indices);
    SliceAxis axes[kMaxRank];
    for (size_t a = 0; a < c.slice.size(); ++a) {
      axes[a] = {c.slice[a], indexed.strides[keyed.size() + c.inner.size() + a],
                 listed.strides[1 + a]};
    }
    plan_slice(axes, c.slice.size(), plan.slice);
  }

  template <class Index>
  void draw_indices() {
    Indices& indices = plan.indices;
    Index* const values = reinterpret_cast<Index*>(index_buffer.data());
    for (int64_t entry = 0; entry < entries; ++entry) {
      int64_t start = batches[entry / c.entries];
      if (!c.inner.empty()) start += entry % c.inner[0] * indexed.strides[c.batch.size() + depth];
      for (int axis = 0; axis < depth; ++axis) {
        const int64_t size = c.indexed[axis];
        Index& index = values[entry * indices.entry_stride + axis * indices.coordinate_stride];
        index = static_cast<Index>(c.index ? c.index(entry, size) : random_below(size));
        if (c.immediate) indices.immediate = index = values[0];
        const int64_t position = position_of(index, size, c.mode);
        if (start < 0) continue;
        start = position < 0 ? position : start + position * indexed.strides[c.batch.size() + axis];
      }
      starts.push_back(start);
    }
  }

  uint8_t* listed_at(int64_t entry, size_t column) const {
    return listed[entry * listed.strides[0] + listed_slice[column]];
  }

  // Runs `call` in each way, from the output's present state, which `loop` turns into the answer.
  Outcome compare(const Tensor& output, const std::function<void()>& loop,
                  const decltype(Trial::call)& call) {
    const std::vector<uint8_t> before = output.save();
    if (!fault) loop();
    const std::vector<uint8_t> expected = output.save();
    Trial trial{call,
                {&output.buffer, &indexed.buffer, &listed.buffer, &offsets_buffer, &order_buffer},
                &index_buffer,
                fault,
                c};
    trial.gpu.host_indices |= !plan.indices.data;
    Outcome outcome;
    for (int way = 0; way < count_ways(); ++way) {
      output.restore(before);
      outcome = run(trial, way);
      EXPECT(c.forged || output.holds(expected), "way " + std::to_string(way) + ": " + outcome.log);
    }
    return outcome;
  }
};

// Combines updates into one element, rounding once at the end.
void fold(const Case& c, uint8_t* target, const std::vector<const uint8_t*>& updates) {
  visit_reduction(c.reduction, c.element, [&](auto functor, auto tag) {
    typename decltype(tag)::type value;
    memcpy(&value, target, sizeof value);
    auto total = widen(value);
    if (c.excludes_self) {
      const bool sums = c.reduction == kAdd;
      memcpy(&value, updates[0], sizeof value);
      total = sums ? decltype(total){} : widen(value);  // min and max may meet a member twice
    }
    for (const uint8_t* update : updates) {
      memcpy(&value, update, sizeof value);
      total = functor.combine(total, widen(value));
    }
    value = narrow<decltype(value)>(total);
    memcpy(target, &value, sizeof value);
  });
}

}  // namespace

Outcome check_scatter(const Case& c) {
  Problem p(c);
  for (const int64_t entry : c.zero_entries) {
    memset(p.listed_at(entry, p.listed_slice.size() - 1), 0, c.element.width);
    if (!p.fault && p.starts[entry] >= 0) p.fault = {Fault::ZeroDivisor, entry};
  }
  const auto loop = [&] {
    std::map<int64_t, Sizes> entries_by_start;
    for (int64_t entry = 0; entry < p.entries; ++entry) {
      if (p.starts[entry] >= 0) entries_by_start[p.starts[entry]].push_back(entry);
    }
    std::vector<const uint8_t*> updates;
    for (const auto& [start, entries] : entries_by_start) {
      for (size_t column = 0; column < p.indexed_slice.size(); ++column) {
        updates.clear();
        for (const int64_t entry : entries) updates.push_back(p.listed_at(entry, column));
        fold(c, p.indexed[start + p.indexed_slice[column]], updates);
      }
    }
  };
  return p.compare(p.indexed, loop,
                   ScatterCall{p.plan, c.reduction, p.indexed[0], p.listed[0], false, p.grouping,
                               c.excludes_self});
}

Outcome check_gather(const Case& c) {
  Problem p(c);
  const Bits128 fill{generator(), generator()};
  const auto loop = [&] {
    for (int64_t entry = 0; entry < p.entries; ++entry) {
      for (size_t column = 0; column < p.indexed_slice.size(); ++column) {
        const void* value = &fill;
        if (p.starts[entry] >= 0) value = p.indexed[p.starts[entry] + p.indexed_slice[column]];
        memcpy(p.listed_at(entry, column), value, c.element.width);
      }
    }
  };
  return p.compare(p.listed, loop, GatherCall{p.plan, p.indexed[0], p.listed[0], fill});
}

Outcome check_repeats(const Case& c) {
  Problem p(c);
  p.fault = {};
  const Tensor links({2, p.entries}, {}, {Dtype::Int64, 8}, 0);
  int64_t* const previous = reinterpret_cast<int64_t*>(links[0]);
  int64_t* const first = previous + p.entries;
  const auto loop = [&] {
    std::map<int64_t, Sizes> seen;
    for (int64_t entry = 0; entry < p.entries; ++entry) {
      previous[entry] = first[entry] = -1;
      if (p.starts[entry] < 0) continue;
      Sizes& earlier = seen[p.starts[entry]];
      if (!earlier.empty()) previous[entry] = earlier.back();
      earlier.push_back(entry % c.entries);
      first[entry] = earlier.front();
    }
  };
  return p.compare(links, loop, RepeatsCall{p.plan.indices, previous, first, p.grouping});
}

ReductionId reduction_named(const std::string& name) {
  ReductionId found = -1;
  for_each_reduction([&](auto functor, ReductionId id) {
    if (name == functor.kName) found = id;
  });
  return found;
}

Case rows(int64_t entries, int64_t size, Sizes slice, ReductionId reduction) {
  Case c;
  c.entries = entries;
  c.indexed = {size};
  c.slice = slice;
  c.reduction = reduction;
  return c;
}

int64_t hot(int64_t, int64_t size) { return random_below(2) ? 1 : random_below(size + 1) - 1; }

int64_t wild(int64_t, int64_t size) {
  const int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, -size, -size - 1, -1, size, 255};
  return random_below(4) ? random_below(size + 1) : extremes[random_below(8)];
}

void check_all_calls(Case c) {
  check_gather(c);
  check_repeats(c);
  for (const ReductionId reduction : {kUpdate, kAdd}) {
    c.reduction = reduction;
    check_scatter(c);
  }
}

}  // namespace torch_inplace::testing
