#include "engine/core/tiling/analysis.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <type_traits>

#include "engine/core/tiling/segment_view.h"
#include "engine/plan/lazy_elements.h"

namespace tdreduce::core {
namespace {

using graph::Array;
using graph::ArrayId;

// Calls `visit(run, stride)` for each run of a walk, with its stride among the walk's positions.
template <class Visitor>
void ForEachRun(std::span<const Run> walk, Visitor visit) {
  int64_t stride = 1;
  for (auto run = walk.rbegin(); run != walk.rend(); stride *= run->size, ++run)
    visit(*run, stride);
}

bool IsGather(const Array& array) {
  return array.kind == Array::kInstruction && array.opcode == Opcode::kGather;
}

// For each array, whether it leads only to results of its own size, element by element. Storing
// such an array would save no work.
std::vector<bool> FindElementwise(const graph::Dataflow& flow) {
  std::vector<bool> is_elementwise(flow.size(), true);
  for (ArrayId reader = flow.size(); reader-- > 0;) {
    const Array& array = flow[reader];
    const bool passes_on = is_elementwise[reader] && array.kind != Array::kStep && !IsGather(array);
    flow.ForEachRead(reader, [&](ArrayId id, bool) {
      if (!passes_on || array.elements > flow[id].elements) is_elementwise[id] = false;
    });
  }
  return is_elementwise;
}

}  // namespace

void AdoptRuns(const InferredShape& source, const Runs& runs, InferredShape& packed) {
  ForEachRun(runs, [&](Run run, int64_t stride) { packed.Require({run.size, stride}); });
  ForEachRun(runs, [&](Run run, int64_t stride) { packed.Adopt(source, run, stride); });
}

Analysis::Analysis(const graph::Dataflow& flow, const Tiling& tiling, int64_t max_memory_bytes)
    : flow_(flow),
      tiling_(tiling),
      roomy_tile_elements_(tiling.RoomyElements(max_memory_bytes)),
      notes_(flow.size()) {
  ChooseStored(max_memory_bytes);
  for (ArrayId id = 0; id < flow.size(); ++id) {
    const Array& array = flow[id];
    Note& note = notes_[id];
    if (array.kind == Array::kGiven) {
      BufferFor(id);
      note.shape = InferredShape::Preferring(array.shape, array.elements);
      continue;
    }
    flow.ForEachRead(id, [&](ArrayId read, bool) {
      const bool has_pass = buffer(read) != nullptr && flow[read].kind != Array::kGiven;
      note.level = std::max(note.level, level(read) + (has_pass ? 1 : 0));
    });
    note.shape = array.kind == Array::kStep ? InferStep(id) : InferInstruction(array);
  }
}

Buffer& Analysis::BufferFor(ArrayId id) {
  const Array& array = flow_[id];
  Buffer*& buffer = notes_[id].buffer;
  if (buffer == nullptr) {
    buffer = &buffers_.emplace_back(Buffer{array.dtype, array.elements, array.data, array.lazy});
    buffer->resident = ResidentView(array.lazy);
    if (buffer->resident != nullptr) buffer->lazy = nullptr;
  }
  return *buffer;
}

// Whether a tile can hold all that some of the step's results are made from.
bool Analysis::CanRecompute(ArrayId step) const {
  return std::visit(
      [&]<class Step>(const Step& kind) {
        if constexpr (std::is_same_v<Step, SelectStep>) {
          if (kind.q.size() > 1 || kind.segments.present()) return false;
        }
        if constexpr (requires { kind.sources; }) {
          return kind.sources.empty() ||
                 tiling_.Holds({kind.samples, SampleDim(kind.sources.front().layout).stride});
        }
        if constexpr (std::is_same_v<Step, SegmentStep>) {
          const SegmentView view(kind, flow_.routing(kind.routing));
          return view.rows() > 0 && view.Unreached().empty() && tiling_.Holds(view.LongerDim());
        }
        return true;
      },
      flow_.step(step));
}

// A scan that tiles cannot hold needs them in its own direction, and so does all that is made from
// it. These are the arrays whose direction is not that of some reader.
std::vector<ArrayId> Analysis::AgainstTheirReaders() const {
  enum Direction : uint8_t { kEither, kForward, kBackward };
  std::vector<Direction> directions(flow_.size(), kEither);
  std::vector<ArrayId> found;
  for (ArrayId reader = 0; reader < flow_.size(); ++reader) {
    const graph::Step* step = flow_[reader].kind == Array::kStep ? &flow_.step(reader) : nullptr;
    Direction own = std::get_if<SegmentStep>(step) != nullptr ? kForward : kEither;
    const auto* scan = std::get_if<ScanStep>(step);
    if (scan != nullptr && !tiling_.Holds({scan->length, scan->inner})) {
      own = scan->reverse ? kBackward : kForward;
    }
    flow_.ForEachRead(reader, [&](ArrayId id, bool) {
      if (own == kEither) own = directions[id];
      if (directions[id] != kEither && directions[id] != own) found.push_back(id);
    });
    if (flow_[reader].elements > tiling_.tile_elements) directions[reader] = own;
  }
  return found;
}

// Stores arrays while they fit. First come those that cannot be computed again tile by tile, and
// then the small results of reductions, where computing them again would only cost time. Of each
// kind the smallest come first.
void Analysis::ChooseStored(int64_t max_memory_bytes) {
  std::vector<std::tuple<bool, int64_t, ArrayId>> candidates;
  const auto propose = [&](ArrayId id, bool optional) {
    candidates.emplace_back(optional, flow_[id].elements * SizeOf(flow_[id].dtype), id);
  };
  const std::vector<bool> is_elementwise = FindElementwise(flow_);
  for (ArrayId reader = 0; reader < flow_.size(); ++reader) {
    const Array& array = flow_[reader];
    if (IsGather(array) && (array.walk.empty() || !tiling_.Holds(array.walk.back()))) {
      propose(array.read, /*optional=*/false);
    }
    flow_.ForEachRead(reader, [&](ArrayId id, bool) {
      if (flow_[id].kind != Array::kStep) return;
      const bool reduces = !std::holds_alternative<NormalizeStep>(flow_.step(id)) &&
                           !std::holds_alternative<ScanStep>(flow_.step(id));
      if (!CanRecompute(id)) {
        propose(id, /*optional=*/false);
      } else if (reduces && !is_elementwise[id] && flow_[id].elements <= tiling_.tile_elements) {
        propose(id, /*optional=*/true);
      }
    });
  }
  for (const ArrayId id : AgainstTheirReaders()) propose(id, /*optional=*/false);
  std::ranges::sort(candidates);
  int64_t stored_bytes = 0;
  for (const auto& [optional, bytes, id] : candidates) {
    if (buffer(id) != nullptr || stored_bytes + bytes > max_memory_bytes / (optional ? 4 : 2))
      continue;
    BufferFor(id).stored = true;
    stored_bytes += bytes;
  }
}

bool Analysis::GathersByLines(const Array& gather) const {
  const Buffer* const table = buffer(gather.read);
  return !gather.walk.empty() && flow_[gather.read].elements > tiling_.tile_elements &&
         (table == nullptr || !table->stored);
}

InferredShape Analysis::ShapeAsRead(ArrayId id) const {
  const bool has_pass = buffer(id) != nullptr && flow_[id].kind != Array::kGiven;
  return has_pass ? InferredShape(flow_[id].elements) : shape(id);
}

// A large array that is repeated along a dim would be read again for each tile along it. One
// that is transposed would be read in short runs, by tiles that cut its last dim.
void Analysis::AdoptWalk(ArrayId read, const Runs& walk, InferredShape& shape) const {
  const InferredShape theirs = ShapeAsRead(read);
  const bool is_large = theirs.elements() > tiling_.tile_elements;
  ForEachRun(walk, [&](Run run, int64_t stride) { shape.Require({run.size, stride}); });
  bool strides_within = false;
  ForEachRun(walk, [&](Run run, int64_t stride) {
    if (run.stride != 0) shape.Adopt(theirs, run, stride);
    const bool is_costly_to_cut = run.stride == 0 || (run.stride == 1 && strides_within);
    if (is_costly_to_cut && is_large && tiling_.Holds({run.size, stride})) {
      shape.KeepWhole({run.size, stride});
    }
    strides_within |= run.stride > 1;
  });
}

InferredShape Analysis::ShapeOf(const StepSource& source, int64_t elements) const {
  InferredShape shape(elements);
  for (const Run& run : source.layout.reduced) shape.Require(run);
  shape.Adopt(ShapeAsRead(source.input));
  for (const Broadcast* operand : {&source.mask, &source.weights}) {
    if (operand->present()) AdoptWalk(operand->input, operand->runs, shape);
  }
  return shape;
}

InferredShape Analysis::CellShapeOf(std::span<const StepSource> sources, int64_t cells) const {
  InferredShape shape(cells);
  if (cells == 1) return shape;
  for (const StepSource& source : sources) AdoptRuns(InferredShape(), source.layout.kept, shape);
  for (const StepSource& source : sources) {
    AdoptRuns(ShapeOf(source, cells * source.layout.samples), source.layout.kept, shape);
  }
  return shape;
}

InferredShape Analysis::InferInstruction(const Array& array) const {
  InferredShape shape(array.elements);
  if (array.opcode == Opcode::kLoad) {
    AdoptWalk(array.read, array.walk, shape);
  } else if (array.opcode == Opcode::kPosition) {
    ForEachRun(array.walk, [&](Run run, int64_t stride) { shape.Require({run.size, stride}); });
  } else if (array.opcode == Opcode::kGather && GathersByLines(array)) {
    // All picks from one line go together, however narrow that leaves the tile.
    ForEachRun(std::span(array.walk).first(array.walk.size() - 1), [&](Run run, int64_t stride) {
      if (run.stride == 0) return shape.KeepWhole({run.size, stride});
      shape.Adopt(ShapeAsRead(array.read), run, stride);
    });
  }
  for (const ArrayId operand : array.operands) {
    if (operand != graph::kNoArray) shape.Adopt(ShapeAsRead(operand));
  }
  return shape;
}

InferredShape Analysis::InferStep(ArrayId id) const {
  InferredShape shape(flow_[id].elements);
  std::visit(
      [&]<class Step>(const Step& step) {
        if constexpr (std::is_same_v<Step, WideStep>) {
          return;  // Only its own pass looks at its states.
        } else if constexpr (requires { step.sources; }) {
          shape.Adopt(CellShapeOf(step.sources, step.cells), {step.cells, 1}, 1);
        } else if constexpr (std::is_same_v<Step, NormalizeStep>) {
          for (const Run& run : step.source.layout.reduced) shape.KeepWhole(run);
          shape.Adopt(ShapeOf(step.source, shape.elements()));
        } else if constexpr (std::is_same_v<Step, SegmentStep>) {
          const SegmentView view(step, flow_.routing(step.routing));
          for (const SegmentView::Dim& dim : view.dims)
            shape.Require({dim.extent, dim.result_stride});
          shape.KeepWhole({view.segments(), view.dims[view.routed].result_stride});
          const InferredShape source = ShapeOf(step.source, step.outer * step.rows * step.inner);
          for (const SegmentView::Dim& dim : view.dims) {
            const bool keeps_place = &dim != &view.dims[view.routed] && dim.size == dim.extent;
            if (keeps_place && dim.source_stride > 0)
              shape.Adopt(source, {dim.size, dim.source_stride}, dim.result_stride);
          }
        } else if constexpr (std::is_same_v<Step, ScanStep>) {
          const Run along{step.length, step.inner};
          tiling_.Holds(along) ? shape.KeepWhole(along) : shape.Require(along);
          if (step.reverse) shape.RunBackward(along);
          shape.Adopt(ShapeOf(step.source, shape.elements()));
          if (step.reset.present()) AdoptWalk(step.reset.input, step.reset.runs, shape);
        }
      },
      flow_.step(id));
  return shape;
}

}  // namespace tdreduce::core
