#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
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

// The memory that GroupRows needs: `starts`, `rows` right behind it, and counts for further parts.
int64_t RowGroupsBytes(const Routing& routing, int64_t parts = 1);

// Returns early, with groups that must not be read, once `cancellation` fires.
RowGroups GroupRows(const Routing& routing, const InputBuffer& index, std::byte* memory,
                    const Cancellation& cancellation = Cancellation());

// The same groups, with the positions cut into parts. `for_each_part(sort)` must call `sort(part)`
// for each, and may do so on several threads.
RowGroups GroupRows(const Routing& routing, const InputBuffer& index, std::byte* memory,
                    const Cancellation& cancellation, int64_t parts,
                    absl::FunctionRef<void(absl::FunctionRef<void(int64_t)>)> for_each_part);

}  // namespace tdreduce
