#include "engine/cuda/rounds.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/cuda/tiling.h"
#include "engine/support/arithmetic.h"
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

// Sets the layout and the segments of a box of `cells` by `samples` within `whole`.
void ShapeBox(const Layout& whole, int64_t cells, int64_t samples, Piece& piece) {
  if (cells == whole.cells && samples == whole.samples) {
    piece.layout = whole;
    piece.segment_elements = piece.elements();
    return;
  }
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

  Shape shape;
  DimSet reduced = 0;
  for (const Side& side : sides) {
    if (side.reduced) reduced |= DimSet{1} << shape.size();
    shape.push_back(side.run.size);
    piece.segments.push_back(side.run);
  }
  piece.layout = MakeLayout({shape.data(), shape.size()}, reduced);
  piece.segment_elements = 1;
  while (!piece.segments.empty() && piece.segments.back().stride == piece.segment_elements) {
    piece.segment_elements *= piece.segments.back().size;
    piece.segments.pop_back();
  }
}

}  // namespace

RoundSize RoundCutter::Bound() const {
  const int64_t cells = std::min(step_.cells, granularity_.band_cells);
  return {.cells = cells,
          .pieces = granularity_.round_pieces,
          .input_bytes = RoundUp(granularity_.round_bytes, kDeviceAlignment),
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
    const Source& source = step_.sources[source_];
    Piece piece = NextPiece();
    RoundSize grown = round.size;
    grown.pieces += 1;
    grown.input_bytes += RoundUp(piece.elements() * ElementBytes(source), kDeviceAlignment);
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

int64_t RoundCutter::ElementBytes(const Source& source) const {
  return SizeOf(program_.inputs[source.input].dtype);
}

// Few enough cells that pieces are long stretches of memory, and a box in every source.
int64_t RoundCutter::BandCells() const {
  int64_t cells = std::min(step_.cells - cell_, granularity_.band_cells);
  for (const Source& source : step_.sources) {
    const int64_t round_elements = granularity_.round_bytes / ElementBytes(source);
    cells = std::min(cells, CellsWithin(source.layout, round_elements));
  }
  for (int64_t before = 0; cells != before;) {
    before = cells;
    for (const Source& source : step_.sources) cells = BoxExtent(source.layout.kept, cell_, cells);
  }
  return cells;
}

// A piece always fits in an empty round.
Piece RoundCutter::NextPiece() const {
  const Source& source = step_.sources[source_];
  const Layout& whole = source.layout;
  const int64_t element_bytes = ElementBytes(source);
  const int64_t samples =
      BoxExtent(whole.reduced, sample_, granularity_.round_bytes / element_bytes / band_cells_);
  Piece piece;
  piece.input = source.input;
  piece.first_sample = source.first_sample + sample_;
  piece.offset = OffsetOf(whole.kept, cell_) + OffsetOf(whole.reduced, sample_);
  ShapeBox(whole, band_cells_, samples, piece);
  piece.tiling = ChooseTiling(piece.layout, element_bytes, granularity_.piece_blocks);
  return piece;
}

}  // namespace tdreduce::gpu
