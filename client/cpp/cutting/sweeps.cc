#include "client/cpp/cutting/sweeps.h"

#include <algorithm>
#include <bit>

#include "client/cpp/cutting/folds.h"
#include "client/cpp/cutting/long_sweeps.h"
#include "engine/plan/axes.h"
#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// Columns are gathered from all over the input, so few at a time are slow.
constexpr int64_t kFewestColumns = 16;
constexpr int64_t kEnoughColumns = 256;

// In the larger of request and reply.
int64_t BytesPerElement(const Job& job) {
  int64_t reply = 0;
  for (const Tensor* result : job.results) reply += SizeOf(result->dtype);
  return std::max(reply, job.parts.front().bytes_per_element());
}

// How many whole cells to put in a call, or 0 if a cell has to be cut.
int64_t CellsPerCall(const Budget& budget, const Job& job) {
  const Shape& shape = job.result_shape;
  if (ElementsOf(shape) == 0) return INT64_MAX;
  const int64_t cell_bytes = ElementsOf(DropDims(shape, ~job.reduced)) * BytesPerElement(job);
  int64_t columns = 1;
  for (size_t dim = std::bit_width(job.reduced); dim < shape.size(); ++dim) columns *= shape[dim];
  const int64_t most = budget.most / cell_bytes;
  if (most < std::min(columns, kFewestColumns)) return 0;
  return std::min(most, std::max(budget.chunk / cell_bytes, std::min(columns, kEnoughColumns)));
}

}  // namespace

int64_t SweepPasses(const Budget& budget, const Job& job) {
  return CellsPerCall(budget, job) > 0 ? 1 : std::ssize(job.results);
}

absl::Status RunSweeps(const Rpcs& rpcs, const Budget& budget, const JobGroup& group,
                       Assembly& assembly) {
  const std::vector<Reduction>& reductions = group.reductions;
  Batch batch(rpcs, reductions, assembly);
  for (const Job& job : group.jobs) {
    const int64_t cells = CellsPerCall(budget, job);
    if (cells == 0) {
      TDREDUCE_RETURN_IF_ERROR(batch.Send());
      for (size_t i = 0; i < reductions.size(); ++i) {
        TDREDUCE_RETURN_IF_ERROR(
            RunLongSweep(rpcs, budget, reductions[i], job, *job.results[i], assembly));
      }
      continue;
    }
    const Shape tile = ChooseTile(job.result_shape, job.reduced, INT64_MAX, cells);
    TDREDUCE_RETURN_IF_ERROR(ForEachTile(Box::Whole(job.result_shape), tile, [&](const Box& box) {
      const int64_t bytes =
          Budget::PerLeaf(std::ssize(reductions)) + box.elements() * BytesPerElement(job);
      return batch.Add({&job, box}, static_cast<double>(bytes) / budget.chunk);
    }));
  }
  return batch.Send();
}

}  // namespace sdk
}  // namespace tdreduce
