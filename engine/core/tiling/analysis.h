#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "engine/core/tiling/grid.h"
#include "engine/core/tiling/tiling.h"
#include "engine/graph/dataflow/dataflow.h"

namespace tdreduce::core {

// An array that tiles load, and do not compute.
struct Buffer {
  DType dtype = DType::kFloat32;
  int64_t elements = 0;
  const std::byte* data = nullptr;  // Once it is in memory.
  LazyElements* lazy = nullptr;     // Where it comes from until then, if it is the caller's.
  bool stored = false;              // The call holds all of it in memory, wherever it came from.
  const DeviceView* resident = nullptr;  // Where it lies in place of `data`, if on the GPU.

  int64_t bytes() const { return elements * SizeOf(dtype); }
  bool needs_memory() const { return stored && data == nullptr && resident == nullptr; }
};

// Decides which arrays of a dataflow are stored, and infers the shapes of all. An array that is
// stored has a pass of its own. Any other is computed again by each tile that reads it.
class Analysis {
 public:
  // What is stored takes at most half of `max_memory_bytes`.
  Analysis(const graph::Dataflow& flow, const Tiling& tiling, int64_t max_memory_bytes);

  const graph::Dataflow& flow() const { return flow_; }
  const Tiling& tiling() const { return tiling_; }
  int64_t roomy_tile_elements() const { return roomy_tile_elements_; }

  // Null unless it is given or stored.
  Buffer* buffer(graph::ArrayId id) const { return notes_[id].buffer; }
  std::deque<Buffer>& buffers() { return buffers_; }
  // The longest chain of stored arrays that must be computed before this one.
  int32_t level(graph::ArrayId id) const { return notes_[id].level; }
  // The array's shape for the pass that computes it.
  const InferredShape& shape(graph::ArrayId id) const { return notes_[id].shape; }
  // Its shape for a pass that reads it. A stored result is one flat dim then, since any window of
  // it can be loaded.
  InferredShape ShapeAsRead(graph::ArrayId id) const;
  // The shape of a step's source of so many elements, with the dims that its mask and weights add.
  InferredShape ShapeOf(const StepSource& source, int64_t elements) const;
  // The shape of the cells of a reduce or select step.
  InferredShape CellShapeOf(std::span<const StepSource> sources, int64_t cells) const;

  // Whether a kGather loads the lines that it can reach, rather than all of its table.
  bool GathersByLines(const graph::Array& gather) const;

 private:
  struct Note {
    Buffer* buffer = nullptr;
    int32_t level = 0;
    InferredShape shape;
  };

  void ChooseStored(int64_t max_memory_bytes);
  std::vector<graph::ArrayId> AgainstTheirReaders() const;
  bool CanRecompute(graph::ArrayId step) const;
  Buffer& BufferFor(graph::ArrayId id);
  void AdoptWalk(graph::ArrayId read, const Runs& walk, InferredShape& shape) const;
  InferredShape InferInstruction(const graph::Array& array) const;
  InferredShape InferStep(graph::ArrayId id) const;

  const graph::Dataflow& flow_;
  const Tiling tiling_;
  const int64_t roomy_tile_elements_;
  std::vector<Note> notes_;
  std::deque<Buffer> buffers_;
};

// Adds to `packed`, the shape of a source's cells or samples, what `source` knows of those dims.
// `runs` are the kept or the reduced runs of the source's layout.
void AdoptRuns(const InferredShape& source, const Runs& runs, InferredShape& packed);

}  // namespace tdreduce::core
