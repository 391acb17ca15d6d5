#include "engine/plan/segment/row_groups.h"

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <utility>

#include "engine/tensor/element.h"

namespace tdreduce {
namespace {

constexpr int64_t kBatch = 1024;

// Routes the positions of one axis, whose first has the given row and segment.
template <class T>
void RouteRun(const T* index, const Routing::Axis axis, int64_t segments_per_index, int64_t row,
              int64_t segment, int64_t* __restrict rows, int64_t* __restrict segments) {
  for (int64_t i = 0; rows != nullptr && i < axis.size; ++i) rows[i] = row + i * axis.row_stride;
  if (axis.index_stride == 1 && axis.segment_stride == 0 && segments_per_index == 1) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < axis.size; ++i) segments[i] = segment + static_cast<int64_t>(index[i]);
    return;
  }
  for (int64_t i = 0; i < axis.size; ++i) {
    segments[i] = segment + i * axis.segment_stride +
                  static_cast<int64_t>(index[i * axis.index_stride]) * segments_per_index;
  }
}

// Runs may be short, so only a step beyond the last two axes costs divisions.
template <class T>
void Route(const Routing& routing, const T* index, int64_t first, int64_t count, int64_t* rows,
           int64_t* segments) {
  const Routing::Axis last = routing.axes.back();
  const Routing::Axis before = routing.axes.size() > 1 ? routing.axes.end()[-2] : Routing::Axis{};
  for (int64_t done = 0; done < count;) {
    int64_t column = (first + done) % last.size;
    int64_t rest = (first + done) / last.size;
    int64_t runs = before.size - rest % before.size;
    int64_t offset = 0;
    int64_t row = 0;
    int64_t segment = 0;
    for (auto axis = routing.axes.rbegin() + 1; axis != routing.axes.rend(); ++axis) {
      offset += rest % axis->size * axis->index_stride;
      row += rest % axis->size * axis->row_stride;
      segment += rest % axis->size * axis->segment_stride;
      rest /= axis->size;
    }
    for (; runs > 0 && done < count; --runs, column = 0) {
      const int64_t size = std::min(count - done, last.size - column);
      RouteRun(index + offset + column * last.index_stride,
               {size, last.index_stride, last.row_stride, last.segment_stride},
               routing.segments_per_index, row + column * last.row_stride,
               segment + column * last.segment_stride, rows != nullptr ? rows + done : nullptr,
               segments + done);
      done += size;
      offset += before.index_stride;
      row += before.row_stride;
      segment += before.segment_stride;
    }
  }
}

// Calls `visit(rows, segments, count)` for the positions of one part in order, a batch at a time.
template <class Visitor>
void ForEachBatch(const Routing& routing, const InputBuffer& index, int64_t part, int64_t parts,
                  const Cancellation& cancellation, Visitor visit) {
  int64_t rows[kBatch];
  int64_t segments[kBatch];
  const int64_t end = routing.routed_rows * (part + 1) / parts;
  for (int64_t first = routing.routed_rows * part / parts; first < end && cancellation.Check().ok();
       first += kBatch) {
    const int64_t count = std::min(kBatch, end - first);
    RouteRows(routing, index, first, count, rows, segments);
    visit(rows, segments, count);
  }
}

// Finds where each segment of a sorted index ends.
template <class T>
void FindEnds(const T* index, int64_t rows, int64_t segments, int64_t* ends) {
  const int64_t average = rows / segments;
  if (average < 64) {
    std::fill_n(ends, segments, 0);
    for (int64_t row = 0; row < rows; ++row)
      ends[static_cast<std::make_unsigned_t<T>>(index[row])] = row + 1;
    std::inclusive_scan(ends, ends + segments, ends,
                        [](int64_t a, int64_t b) { return std::max(a, b); });
    return;
  }
  // Long segments are searched, in strides of their average length, without reading most rows.
  for (int64_t segment = 0, row = 0; segment < segments; ++segment) {
    const auto is_reached = [segment](T value) { return static_cast<int64_t>(value) <= segment; };
    while (row + average < rows && is_reached(index[row + average])) row += average;
    row = std::partition_point(index + row, index + std::min(rows, row + average), is_reached) -
          index;
    ends[segment] = row;
  }
}

}  // namespace

void RouteRows(const Routing& routing, const InputBuffer& index, int64_t first, int64_t count,
               int64_t* rows, int64_t* segments) {
  VisitDType(index.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      // No value is negative, so one instance serves both signs.
      Route(routing, reinterpret_cast<const std::make_unsigned_t<T>*>(index.data), first, count,
            rows, segments);
    }
  });
}

int64_t RowGroupsBytes(const Routing& routing, int64_t parts) {
  return int64_t{sizeof(int64_t)} *
         (routing.segments * parts + 1 + (routing.sorted ? 0 : routing.routed_rows));
}

RowGroups GroupRows(const Routing& routing, const InputBuffer& index, std::byte* memory,
                    const Cancellation& cancellation) {
  return GroupRows(routing, index, memory, cancellation, 1,
                   [](absl::FunctionRef<void(int64_t)> sort) { sort(0); });
}

RowGroups GroupRows(const Routing& routing, const InputBuffer& index, std::byte* memory,
                    const Cancellation& cancellation, int64_t parts,
                    absl::FunctionRef<void(absl::FunctionRef<void(int64_t)>)> for_each_part) {
  auto* starts = reinterpret_cast<int64_t*>(memory);
  int64_t* ends = starts + 1;
  starts[0] = 0;
  if (routing.sorted) {
    VisitDType(index.dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) {
        FindEnds(reinterpret_cast<const T*>(index.data), routing.routed_rows, routing.segments,
                 ends);
      }
    });
    return {starts};
  }
  int64_t* sorted = ends + routing.segments;
  // Each count becomes a cursor. Those of the last part end where the next segments start.
  const auto cursors_of = [&](int64_t part) {
    return part + 1 == parts ? ends : sorted + routing.routed_rows + part * routing.segments;
  };
  for_each_part([&](int64_t part) {
    int64_t* counts = cursors_of(part);
    std::fill_n(counts, routing.segments, 0);
    ForEachBatch(routing, index, part, parts, cancellation,
                 [counts](const int64_t* /*rows*/, const int64_t* segments, int64_t count) {
                   for (int64_t i = 0; i < count; ++i) ++counts[segments[i]];
                 });
  });
  for (int64_t segment = 0, place = 0; segment < routing.segments; ++segment) {
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t count = std::exchange(cursors_of(part)[segment], place);
      place += count;
    }
  }
  for_each_part([&](int64_t part) {
    int64_t* cursors = cursors_of(part);
    ForEachBatch(routing, index, part, parts, cancellation,
                 [cursors, sorted](const int64_t* rows, int64_t* segments, int64_t count) {
                   // In a loop of their own, the stores' cache misses overlap.
                   int64_t* places = segments;
                   for (int64_t i = 0; i < count; ++i) {
                     places[i] = cursors[segments[i]]++;
                     __builtin_prefetch(sorted + places[i], /*rw=*/1, /*locality=*/2);
                   }
                   for (int64_t i = 0; i < count; ++i) sorted[places[i]] = rows[i];
                 });
  });
  return {starts, sorted};
}

}  // namespace tdreduce
