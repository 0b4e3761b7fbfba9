// Shares out the work on a grouping, so that each element of each group has one owner.
#pragma once

#include "core/grouping.h"
#include "cpu/context.h"

namespace torch_inplace::cpu {

struct GroupTile {
  Range planes, groups, columns;
};

// One of `parts` ranges of groups with about equal work.
Range share_groups(const Grouping& grouping, int part, int parts);

// Calls `work` on tiles with about equal numbers of entries. A group too large for that is cut
// between columns, at multiples of `column_multiple`.
void for_each_tile(Context& context, int threads, const Grouping& grouping, int64_t planes,
                   int64_t columns, int64_t column_multiple,
                   const std::function<void(const GroupTile&)>& work);

}  // namespace torch_inplace::cpu
