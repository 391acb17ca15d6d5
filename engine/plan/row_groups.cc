#include "engine/plan/row_groups.h"

#include <algorithm>
#include <numeric>

#include "engine/tensor/element.h"

namespace tdreduce {
namespace {

// Calls `visit(row, segment)` for every position, in order.
template <class Visitor>
void ForEachRoute(const Routing& routing, const InputBuffer& index, Visitor visit) {
  constexpr int64_t kBatch = 512;
  int64_t rows[kBatch];
  int64_t segments[kBatch];
  for (int64_t first = 0; first < routing.routed_rows; first += kBatch) {
    const int64_t count = std::min(kBatch, routing.routed_rows - first);
    RouteRows(routing, index, first, count, rows, segments);
    for (int64_t i = 0; i < count; ++i) visit(rows[i], segments[i]);
  }
}

}  // namespace

void RouteRows(const Routing& routing, const InputBuffer& index, int64_t first, int64_t count,
               int64_t* rows, int64_t* segments) {
  const Routing::Axis last = routing.axes.back();
  const int64_t segments_per_index = routing.segments_per_index;
  for (const int64_t end = first + count; first < end;) {
    int64_t offset = 0;
    int64_t row = 0;
    int64_t segment = 0;
    int64_t rest = first;
    for (auto axis = routing.axes.rbegin(); axis != routing.axes.rend(); ++axis) {
      offset += rest % axis->size * axis->index_stride;
      row += rest % axis->size * axis->row_stride;
      segment += rest % axis->size * axis->segment_stride;
      rest /= axis->size;
    }
    const int64_t run = std::min(end - first, last.size - first % last.size);
    VisitDType(index.dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) {
        const T* values = reinterpret_cast<const T*>(index.data) + offset;
        for (int64_t i = 0; i < run; ++i) {
          rows[i] = row + i * last.row_stride;
          segments[i] = segment + i * last.segment_stride +
                        static_cast<int64_t>(values[i * last.index_stride]) * segments_per_index;
        }
      }
    });
    first += run;
    rows += run;
    segments += run;
  }
}

int64_t RowGroupsBytes(const Routing& routing) {
  return int64_t{sizeof(int64_t)} *
         (routing.segments + 1 + (routing.sorted ? 0 : routing.routed_rows));
}

RowGroups GroupRows(const Routing& routing, const InputBuffer& index, std::byte* memory) {
  auto* starts = reinterpret_cast<int64_t*>(memory);
  int64_t* counts = starts + 1;
  std::fill_n(starts, routing.segments + 1, 0);
  ForEachRoute(routing, index, [&](int64_t /*row*/, int64_t segment) { ++counts[segment]; });
  if (routing.sorted) {
    std::inclusive_scan(counts, counts + routing.segments, counts);
    return {starts};
  }
  // Each count becomes its segment's cursor, which ends where the next segment starts.
  std::exclusive_scan(counts, counts + routing.segments, counts, int64_t{0});
  int64_t* rows = counts + routing.segments;
  ForEachRoute(routing, index,
               [&](int64_t row, int64_t segment) { rows[counts[segment]++] = row; });
  return {starts, rows};
}

}  // namespace tdreduce
