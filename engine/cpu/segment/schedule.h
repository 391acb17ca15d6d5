#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "engine/cpu/reduce/tile_reducer.h"
#include "engine/cpu/segment/pass.h"
#include "engine/cpu/segment/row_scatterer.h"
#include "engine/plan/segment/row_groups.h"
#include "engine/stats/families.h"
#include "engine/support/cancellation.h"

namespace tdreduce::cpu {

// One thread's memory.
struct SegmentScratch {
  TileReducer reducer;
  RowScatterer scatterer;
  alignas(64) std::byte states[TileReducer::kMaxTargets * kMaxColumns * kMaxStateBytes];
};

struct SegmentContext {
  std::byte* workspace;  // The schedule's own part of it.
  std::byte* output_block;
  const RowGroups& groups;  // Of the pass's routing, if the schedule asks for them.
  SegmentScratch& scratch;
  const Cancellation& cancellation;
  // Set if a StatelessFold may have overflowed, so that the pass must be done again with states.
  std::atomic<bool>& overflowed;
};

// One way to cut a pass into tasks. Those of the first phase leave partial states in the workspace,
// and those of the second write the outputs. The order in which a cell's samples are merged follows
// from the shapes and the index, never from the threads.
class SegmentSchedule {
 public:
  // Enough to hide a task's set-up, and few enough to spread a 1 MiB input over several threads.
  static constexpr int64_t kTaskElements = 1 << 16;

  struct Needs {
    int64_t partial_tasks = 0;
    int64_t final_tasks = 0;
    int64_t workspace_bytes = 0;
    bool row_groups = false;
  };

  virtual ~SegmentSchedule() = default;

  virtual Needs needs() const = 0;
  virtual void RunPartial(int64_t /*task*/, const SegmentContext&) const {}
  virtual void RunFinal(int64_t task, const SegmentContext& context) const = 0;
};

// What a pass's statistics can be computed with, beside the RowScatterer.
enum class Loops : uint8_t {
  kKernels,
  kStateless,  // The kernels, and a StatelessFold of its one statistic.
};

// For any pass. Sorts the rows by segment and folds one segment after another.
std::unique_ptr<SegmentSchedule> GroupedSchedule(const SegmentPass& pass, Loops loops);

// For narrow rows, which cost more to sort than to fold, and for short segments that lie in order.
// Scatters the rows to their cells as they come.
bool SuitsScattering(const SegmentPass& pass, Loops loops);
std::unique_ptr<SegmentSchedule> ScatterSchedule(const SegmentPass& pass, Loops loops, int threads);

// For a source whose [rows, inner] slabs are so small that a tile holds several. Scatters whole
// slabs.
bool SuitsSlabs(const SegmentPass& pass);
std::unique_ptr<SegmentSchedule> SlabSchedule(const SegmentPass& pass);

}  // namespace tdreduce::cpu
