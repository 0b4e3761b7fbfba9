#include "cpu/segments/tiles.h"

namespace torch_inplace::cpu {
namespace {

// The work before a group. Starting and finishing one costs about as much as two members.
int64_t cost_before(const Grouping& grouping, int64_t group) {
  return grouping.offset(group) + 2 * group;
}

// The first group with at least this much work before it. The result never falls as `cost` rises,
// even for forged offsets.
int64_t first_group_past(const Grouping& grouping, int64_t cost) {
  int64_t low = 0, high = grouping.groups;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (cost_before(grouping, middle) < cost) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

int64_t first_group_of(const Grouping& grouping, int tile, int tiles) {
  if (tile == 0 || tile == tiles) return tile ? grouping.groups : 0;
  const int64_t first = cost_before(grouping, 0);
  const int64_t total = std::max<int64_t>(cost_before(grouping, grouping.groups) - first, 0);
  return first_group_past(grouping, first + total * tile / tiles);
}

}  // namespace

Range share_groups(const Grouping& grouping, int part, int parts) {
  return {first_group_of(grouping, part, parts), first_group_of(grouping, part + 1, parts)};
}

void for_each_tile(Context& context, int threads, const Grouping& grouping, int64_t planes,
                   int64_t columns, int64_t column_multiple,
                   const std::function<void(const GroupTile&)>& work) {
  const GroupTile whole{{0, planes}, {0, grouping.groups}, {0, columns}};
  if (threads == 1) return work(whole);
  const int wanted = kTilesPerThread * threads;
  if (planes >= wanted) {
    return parallel_items(context, threads, wanted, [&](int, int64_t part) {
      work({share(planes, part, wanted), whole.groups, whole.columns});
    });
  }

  struct Part {
    Range groups, columns;
    int64_t cost;
  };
  const int cuts = ceil_div(wanted, planes);
  const auto cost_of = [&](Range groups) {
    return cost_before(grouping, groups.end) - cost_before(grouping, groups.begin);
  };
  const int64_t total = std::max<int64_t>(cost_of(whole.groups), 1);
  // A range is cut between columns once for each thread's share of the work that it holds.
  const int capacity = cuts + wanted;
  Scratch<Part, 128> parts(context, capacity);
  int count = 0;
  Range groups{0, 0};
  for (int cut = 0; cut < cuts; ++cut) {
    groups = {groups.end, first_group_of(grouping, cut + 1, cuts)};
    if (groups.size() == 0) continue;
    const int64_t cost = cost_of(groups), room = capacity - count - (cuts - cut - 1);
    const int shares = std::clamp(ceil_div(cost * threads, total * planes), int64_t{1},
                                  std::min(ceil_div(columns, column_multiple), room));
    for (int at = 0; at < shares; ++at) {
      parts[count++] = {groups, share(columns, at, shares, column_multiple), cost / shares};
    }
  }
  // A hub that started last would finish long after the rest.
  std::partition(parts.data(), parts.data() + count,
                 [&](const Part& part) { return part.cost > 3 * total / (2 * cuts); });
  parallel_items(context, threads, count * planes, [&](int, int64_t item) {
    const Part& part = parts[item / planes];
    work({{item % planes, item % planes + 1}, part.groups, part.columns});
  });
}

}  // namespace torch_inplace::cpu
