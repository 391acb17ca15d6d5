// Segments and scatter. The dims that keep their place are cut into bands. A band that is too long
// for a tile is cut by rows, and merged as states. If even those are too many, the segments are cut
// into ranges, and the rows are read again for each.
#include <algorithm>
#include <utility>

#include "engine/core/tiling/pass.h"
#include "engine/core/tiling/passes/sorted_index.h"
#include "engine/core/tiling/segment_view.h"
#include "engine/core/tiling/slicer.h"
#include "engine/core/tiling/states.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

using graph::ArrayId;

// Merging a state costs about as much as folding ten elements. So a tile should have many elements
// for each of its cells, and has at least a few.
constexpr int64_t kBestElementsPerCell = 64;
constexpr int64_t kLeastElementsPerCell = 4;
constexpr int64_t kMaxTiles = int64_t{1} << 62;

class SegmentPass final : public Pass {
 public:
  SegmentPass(const Analysis& analysis, ArrayId id, Destinations destinations)
      : Pass(analysis, std::move(destinations)),
        results_(analysis.flow()[id].elements),
        step_(std::get<SegmentStep>(analysis.flow().step(id))),
        routing_(analysis.flow().routing(step_.routing)),
        view_(step_, routing_),
        rows_(view_.rows()),
        segments_(view_.segments()),
        states_(step_.statistics.front()) {}

  int64_t best_tile_elements() const override {
    const int64_t usual = analysis_.tiling().tile_elements;
    const int64_t cells =
        segments_ * std::min(results_ / segments_, usual / analysis_.tiling().min_run);
    return std::min(whole_elements(), std::clamp(kBestElementsPerCell * cells, usual,
                                                 analysis_.roomy_tile_elements()));
  }

  void Cut(int64_t tile_elements) override {
    const bool has_strays = routing_.unrepaired_index >= 0;
    is_whole_ = whole_elements() <= tile_elements && routing_.index != routing_.unrepaired_index;
    if (is_whole_) return;
    const int64_t min_run = analysis_.tiling().min_run;
    const int64_t beside = view_.dims[view_.routed].result_stride;
    const int64_t complete = tile_elements / std::max(rows_, segments_);
    // A tile takes all rows, with no merging, if its band is then still about a cache line wide.
    merges_ = has_strays || rows_ == 0 || complete < std::min(beside, CeilDiv(min_run, 4));
    const int64_t cells = std::max<int64_t>(tile_elements / kLeastElementsPerCell, 1);
    range_ = merges_ ? std::min(segments_, cells) : segments_;
    CutBands(merges_ ? std::min({cells / range_, beside, tile_elements / min_run}) : complete);
    tile_rows_ = merges_ ? std::max<int64_t>(tile_elements / band_elements_, 1) : rows_;
    tiles_per_range_ = merges_ ? CeilDiv(rows_, tile_rows_) + 1 : 1;

    unreached_.clear();
    for (const Window& window : view_.Unreached()) {
      InferredShape shape(window.elements());
      AdoptRuns(InferredShape(results_), window.runs(), shape);
      unreached_.emplace_back(window, Grid(shape, cells, 1));
    }
  }

  int64_t tiles() const override {
    if (is_whole_) return 1;
    int64_t count = routed_tiles();
    for (const auto& [window, grid] : unreached_) count += grid.tiles();
    return count;
  }

  std::vector<int64_t> TilesToProbe() const override {
    std::vector<int64_t> tiles = Pass::TilesToProbe();
    if (is_whole_) return tiles;
    tiles.push_back(tiles_per_range_ - 1);
    if (routed_tiles() > tiles_per_range_) tiles.push_back(tiles_per_range_);
    if (!unreached_.empty()) tiles.push_back(routed_tiles());
    return tiles;
  }

  absl::Status AddTile(int64_t tile, Batch& batch) override {
    Slicer slicer(analysis_, carries_, batch);
    if (is_whole_) return AddComplete(Window::Whole(results_), slicer, batch);
    if (tile >= routed_tiles()) return FinishUnreached(tile - routed_tiles(), slicer, batch);

    const int64_t first_row = tile % tiles_per_range_ * tile_rows_;
    const int64_t first_segment = tile / tiles_per_range_ % ranges() * range_;
    const Window segments =
        Window::Range(first_segment, std::min(range_, segments_ - first_segment));
    SegmentView::Part part = Band(tile / tiles_per_range_ / ranges());
    part[view_.routed] = segments;
    const Window cells = view_.WindowOf(part, &SegmentView::Dim::result_stride);
    if (!merges_) return AddComplete(cells, slicer, batch);
    if (first_row == 0) ResetStates(cells, batch);
    if (first_row >= rows_) return FinishStates(cells, slicer, batch);
    part[view_.routed] = Window::Range(first_row, std::min(tile_rows_, rows_ - first_row));
    return MergeRows(part, segments, slicer, batch);
  }

 private:
  int64_t whole_elements() const {
    return std::max(step_.outer * step_.rows * step_.inner, results_);
  }
  int64_t ranges() const { return CeilDiv(segments_, range_); }
  // Ranges times rows can pass the range of int64, in a call that no one would admit.
  int64_t routed_tiles() const {
    return std::min(bands_ * ranges(), kMaxTiles / tiles_per_range_) * tiles_per_range_;
  }
  // Whether a tile can have rows for other segments than its own.
  bool has_margins() const { return range_ < segments_ || routing_.unrepaired_index >= 0; }

  int64_t state_bytes() const override {
    if (is_whole_) return 0;
    int64_t cells = merges_ ? band_elements_ * range_ : 0;
    for (const auto& [window, grid] : unreached_) cells = std::max(cells, grid.tile_elements());
    return states_.BytesFor(cells);
  }

  void CutBands(int64_t elements) {
    const InferredShape source =
        analysis_.ShapeOf(step_.source, step_.outer * step_.rows * step_.inner);
    grids_.assign(view_.dims.size(), Grid());
    bands_ = band_elements_ = 1;
    for (size_t d = view_.dims.size(); d-- > 0;) {
      const SegmentView::Dim& dim = view_.dims[d];
      if (d == view_.routed || dim.size == 1) continue;
      InferredShape shape(dim.size);
      if (rows_ > 0) shape.Adopt(source, {dim.size, dim.source_stride}, 1);
      grids_[d] = Grid(shape, elements / band_elements_, elements / band_elements_);
      bands_ *= grids_[d].tiles();
      band_elements_ *= grids_[d].tile_elements();
    }
  }

  SegmentView::Part Band(int64_t number) const {
    SegmentView::Part part(grids_.size());
    for (size_t d = grids_.size(); d-- > 0; number /= grids_[d].tiles()) {
      part[d] = grids_[d].Tile(number % grids_[d].tiles());
    }
    return part;
  }

  // A tile with all rows of its cells.
  absl::Status AddComplete(const Window& cells, Slicer& slicer, Batch& batch) const {
    TDREDUCE_ASSIGN_OR_RETURN(SegmentStep step, slicer.SliceSegments(step_, cells));
    DeliverResults(std::move(step), destinations_, cells, batch);
    return absl::OkStatus();
  }

  bool Misses(const Window& rows, const Window& segments) const {
    return routing_.sorted && routing_.unrepaired_index < 0 &&
           SortedIndexMisses(analysis_.flow()[routing_.index], rows, segments);
  }

  absl::Status MergeRows(const SegmentView::Part& part, const Window& segments, Slicer& slicer,
                         Batch& batch) {
    const Window& rows = part[view_.routed];
    if (!batch.is_probe() && Misses(rows, segments)) return absl::OkStatus();
    TDREDUCE_ASSIGN_OR_RETURN(SegmentStep step,
                              slicer.SliceRows(step_, part, segments, has_margins()));
    const Routing& routing = batch.flow().routing(step.routing);
    const int64_t cells = step.outer * routing.segments * step.inner;
    const int64_t after = routing.segments_per_index * step.inner;
    const int64_t line = (segments.elements() + (has_margins() ? 2 : 0)) * after;
    const Window own(has_margins() ? after : 0,
                     {{cells / line, line}, {segments.elements() * after, 1}});
    // In a SegmentReduce these positions are the rows' own numbers. In a scatter they need not be,
    // since only their order matters.
    const Window positions =
        Window::Range(rows.offset() * (step.rows / rows.elements()), step.rows);
    const int32_t words = states_.WantStates(std::move(step), cells, batch);
    batch.Deliver([this, words, own, positions](const Batch::Outputs& outputs) {
      states_.Merge(outputs, words, own, positions);
      return absl::OkStatus();
    });
    return absl::OkStatus();
  }

  void ResetStates(const Window& cells, Batch& batch) {
    batch.Deliver([this, count = cells.elements()](const Batch::Outputs&) {
      states_.Reset(count);
      return absl::OkStatus();
    });
  }

  absl::Status FinishStates(const Window& cells, Slicer& slicer, Batch& batch) {
    int32_t output = -1;
    DType dtype = DType::kFloat32;
    if (step_.self >= 0) {
      TDREDUCE_ASSIGN_OR_RETURN(const ArrayId self, slicer.Slice(step_.self, cells));
      dtype = batch.flow()[self].dtype;
      output = batch.Want(self, dtype);
    }
    batch.Deliver([this, cells, output, dtype](const Batch::Outputs& outputs) {
      return states_.Finish(destinations_, cells,
                            {output >= 0 ? outputs[output] : nullptr, dtype, step_.include_self});
    });
    return absl::OkStatus();
  }

  absl::Status FinishUnreached(int64_t tile, Slicer& slicer, Batch& batch) {
    const auto* region = unreached_.begin();
    for (; tile >= region->second.tiles(); ++region) tile -= region->second.tiles();
    const auto& [window, grid] = *region;
    // The grid follows the window's runs, so no tile straddles them.
    const Window cells = Window::Range(window.offset(), 1)
                             .Around(grid.Tile(tile).Through(window.runs()).value_or(Window()));
    ResetStates(cells, batch);
    return FinishStates(cells, slicer, batch);
  }

  const int64_t results_;
  const SegmentStep& step_;
  const Routing& routing_;
  const SegmentView view_;
  const int64_t rows_;
  const int64_t segments_;
  TileStates states_;

  bool is_whole_ = false;  // One tile, as it was planned. The rest is then not used.
  bool merges_ = false;
  std::vector<Grid> grids_;  // By dim.
  int64_t bands_ = 1;
  int64_t band_elements_ = 1;
  int64_t range_ = 1;  // Segments in a tile.
  int64_t tile_rows_ = 1;
  int64_t tiles_per_range_ = 1;  // With states, the last has no rows and writes the results.
  absl::InlinedVector<std::pair<Window, Grid>, 1> unreached_;
};

}  // namespace

std::unique_ptr<Pass> MakeSegmentPass(const Analysis& analysis, ArrayId id,
                                      Destinations destinations) {
  return std::make_unique<SegmentPass>(analysis, id, std::move(destinations));
}

}  // namespace tdreduce::core
