#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce {

// Writes the source row and the segment of `count` positions of a routing, from position `first`.
// `rows` may be null.
void RouteRows(const Routing& routing, const InputBuffer& index, int64_t first, int64_t count,
               int64_t* rows, int64_t* segments);

// A routing, stably sorted by segment: segment s receives row(k) for k from starts[s] up to
// starts[s + 1], in increasing order.
struct RowGroups {
  const int64_t* starts = nullptr;
  const int64_t* rows = nullptr;  // Null for a sorted routing, which needs no list.

  int64_t row(int64_t k) const { return rows != nullptr ? rows[k] : k; }
};

// The memory that GroupRows needs: `starts`, and `rows` right behind it.
int64_t RowGroupsBytes(const Routing& routing);

// Returns early, with groups that must not be read, once `cancellation` fires.
RowGroups GroupRows(const Routing& routing, const InputBuffer& index, std::byte* memory,
                    const Cancellation& cancellation = Cancellation());

}  // namespace tdreduce
