#include "engine/cuda/rounds.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/cuda/tiling.h"
#include "engine/support/arithmetic.h"
#include "engine/tensor/device_view.h"
#include "tdreduce/tensor.h"

namespace tdreduce::gpu {
namespace {

// The most indices from `first` on, `limit` at most, that form a box: some whole inner runs and a
// range of the next.
int64_t BoxExtent(const Runs& runs, int64_t first, int64_t limit) {
  int64_t inner = 1;
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    const int64_t taken = std::min(run->size - first / inner % run->size, limit / inner);
    if (taken < run->size) return taken * inner;
    inner *= run->size;
  }
  return inner;
}

// The number of cells that the first `elements` elements in memory belong to.
int64_t CellsWithin(const Layout& layout, int64_t elements) {
  int64_t cells = 1;
  for (const Run& run : layout.kept) {
    cells *= std::clamp<int64_t>(elements / run.stride, 1, run.size);
  }
  return cells;
}

// The source's layout, with its runs split wherever a run of its mask or weights ends. A box in
// these runs is a box in all three tensors.
Layout SplitLayout(const StepSource& source) {
  Layout layout = source.layout;
  const auto split = [](Runs& runs, int64_t stride) {
    const auto run = std::ranges::find_if(
        runs, [&](const Run& r) { return r.stride < stride && stride < r.size * r.stride; });
    if (run == runs.end()) return;
    const Run outer = {run->size * run->stride / stride, stride};
    run->size /= outer.size;
    runs.insert(run, outer);
  };
  for (const Broadcast* factor : {&source.mask, &source.weights}) {
    int64_t stride = 1;
    for (auto run = factor->runs.rbegin(); run != factor->runs.rend(); ++run) {
      stride *= run->size;
      split(layout.kept, stride);
      split(layout.reduced, stride);
    }
  }
  return layout;
}

// A box of a tensor. Its sides are in order of memory, outermost first.
struct Box {
  int64_t offset = 0;
  Runs sides;
  DimSet reduced = 0;
};

Box BoxOf(const Layout& whole, int64_t offset, int64_t cells, int64_t samples) {
  struct Side {
    Run run;
    bool reduced = false;
  };
  absl::InlinedVector<Side, 4> sides;
  const auto add_sides = [&](const Runs& runs, int64_t extent, bool reduced) {
    for (auto run = runs.rbegin(); run != runs.rend() && extent > 1; ++run) {
      sides.push_back({{std::min(run->size, extent), run->stride}, reduced});
      extent /= sides.back().run.size;
    }
  };
  add_sides(whole.kept, cells, false);
  add_sides(whole.reduced, samples, true);
  std::sort(sides.begin(), sides.end(),
            [](const Side& a, const Side& b) { return a.run.stride > b.run.stride; });
  Box box{offset};
  for (const Side& side : sides) {
    if (side.reduced) box.reduced |= DimSet{1} << box.sides.size();
    box.sides.push_back(side.run);
  }
  return box;
}

Layout PackedLayout(const Box& box) {
  Shape shape;
  for (const Run& side : box.sides) shape.push_back(side.size);
  return MakeLayout({shape.data(), shape.size()}, box.reduced);
}

Region RegionOf(int32_t input, int64_t offset, Runs sides) {
  Region region{input, 1, offset, std::move(sides), 1};
  for (const Run& side : region.segments) region.elements *= side.size;
  while (!region.segments.empty() && region.segments.back().stride == region.segment_elements) {
    region.segment_elements *= region.segments.back().size;
    region.segments.pop_back();
  }
  return region;
}

Piece::Factor FactorOver(const Box& box, const Broadcast& broadcast) {
  if (!broadcast.present()) return {};
  Runs sides;
  Runs runs;
  int64_t packed_stride = 1;
  for (auto side = box.sides.rbegin(); side != box.sides.rend(); ++side) {
    const int64_t stride = OffsetOf(broadcast.runs, side->stride);
    const bool repeats = stride == 0;
    if (runs.empty() || (runs.front().stride == 0) != repeats) {
      runs.insert(runs.begin(), {1, repeats ? 0 : packed_stride});
    }
    runs.front().size *= side->size;
    if (repeats) continue;
    sides.insert(sides.begin(), {side->size, stride});
    packed_stride *= side->size;
  }
  return {RegionOf(broadcast.input, OffsetOf(broadcast.runs, box.offset), sides), runs,
          broadcast.scale};
}

}  // namespace

// A dense resident tensor may start at any element of its allocation. All others are aligned.
bool IsReadInPlace(const Stage& stage, const Region& region) {
  static_assert(kOutputAlignment % kVectorBytes == 0, "temporaries are aligned as pieces are");
  const InputBuffer& input = stage.inputs[region.input];
  const int64_t element_bytes = SizeOf(input.dtype);
  uintptr_t address = region.offset * element_bytes;
  if (const DeviceView* view = input.resident; view != nullptr && view->is_dense()) {
    address += reinterpret_cast<uintptr_t>(view->data) + view->first * element_bytes;
  }
  return input.formula < 0 && region.segments.empty() && address % kVectorBytes == 0;
}

RoundSize RoundCutter::Bound() const {
  const int64_t cells = std::min(step_.cells, granularity_.band_cells);
  // A mask and weights are padded too.
  const int64_t bytes = RoundUp(granularity_.round_bytes, kDeviceAlignment) + 2 * kDeviceAlignment;
  return {.cells = cells,
          .pieces = granularity_.round_pieces,
          .input_bytes = bytes,
          .packed_bytes = bytes,
          .states = std::max(cells, granularity_.piece_blocks * kBlockThreads)};
}

void RoundCutter::Next(Round& round) {
  round.opens_band = source_ == 0 && sample_ == 0;
  if (round.opens_band) band_cells_ = BandCells();
  round.first_cell = cell_;
  round.size = {.cells = band_cells_};
  round.pieces.clear();

  const RoundSize bound = Bound();
  while (source_ < step_.sources.size() && round.size.pieces < bound.pieces) {
    const StepSource& source = step_.sources[source_];
    Piece piece = NextPiece();
    RoundSize grown = round.size;
    grown.pieces += 1;
    for (const Region* region : {&piece.region, &piece.mask.region, &piece.weights.region}) {
      if (region->input < 0) continue;
      const int64_t bytes = PaddedBytes(*region);
      grown.input_bytes += bytes;
      if (!IsReadInPlace(stage_, *region)) grown.packed_bytes += bytes;
    }
    grown.states += piece.tiling.parts * band_cells_;
    if (grown.input_bytes > bound.input_bytes || grown.states > bound.states) break;
    round.size = grown;
    sample_ += piece.layout.samples;
    if (sample_ == source.layout.samples) {
      ++source_;
      sample_ = 0;
    }
    round.pieces.push_back(std::move(piece));
  }

  round.closes_band = source_ == step_.sources.size();
  if (round.closes_band) {
    cell_ += band_cells_;
    source_ = 0;
  }
}

// How many elements fit in a round, even if each has a mask and a weight of its own.
int64_t RoundCutter::RoundElements(const StepSource& source) const {
  int64_t bytes = 0;
  for (const int32_t input : {source.input, source.mask.input, source.weights.input}) {
    if (input >= 0) bytes += SizeOf(stage_.inputs[input].dtype);
  }
  return granularity_.round_bytes / std::max<int64_t>(bytes, 1);
}

int64_t RoundCutter::PaddedBytes(const Region& region) const {
  return RoundUp(region.elements * SizeOf(stage_.inputs[region.input].dtype), kDeviceAlignment);
}

// The size of the next band: few enough cells that its pieces are long spans of memory, and cut so
// that they form a box in every source.
int64_t RoundCutter::BandCells() const {
  int64_t cells = std::min(step_.cells - cell_, granularity_.band_cells);
  for (const StepSource& source : step_.sources) {
    cells = std::min(cells, CellsWithin(source.layout, RoundElements(source)));
  }
  for (int64_t before = 0; cells != before;) {
    before = cells;
    for (const StepSource& source : step_.sources) {
      cells = BoxExtent(SplitLayout(source).kept, cell_, cells);
    }
  }
  return cells;
}

// A piece always fits in an empty round.
Piece RoundCutter::NextPiece() const {
  const StepSource& source = step_.sources[source_];
  const Layout whole = SplitLayout(source);
  const int64_t samples = BoxExtent(whole.reduced, sample_, RoundElements(source) / band_cells_);
  const Box box = BoxOf(whole, OffsetOf(whole.kept, cell_) + OffsetOf(whole.reduced, sample_),
                        band_cells_, samples);
  Piece piece = {.region = RegionOf(source.input, box.offset, box.sides),
                 .mask = FactorOver(box, source.mask),
                 .weights = FactorOver(box, source.weights),
                 .layout = PackedLayout(box),
                 .first_sample = source.first_sample + sample_};
  piece.tiling = ChooseTiling(piece.layout, SizeOf(stage_.inputs[source.input].dtype),
                              granularity_.piece_blocks);
  return piece;
}

}  // namespace tdreduce::gpu
