#include "engine/cpu/reduce/tile_reducer.h"

#include <algorithm>
#include <utility>

#include "engine/cpu/runtime/processor.h"
#include "engine/cpu/runtime/stream_prefetcher.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/shortcuts/narrow_integers.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

// Below this many elements, combining the lanes of a panel costs more than gathering it.
constexpr int64_t kMinPanelElements = 128;
// Narrow columns are folded to about this width, as long as each lane keeps enough rows to be
// worth its merge.
constexpr int64_t kFoldedWidth = 128;
constexpr int64_t kMinFoldedRows = 64;
// The rows in a tile of columns that is read in place. With fewer, more time goes to loading and
// storing the lanes. More rows that lie 4 KiB apart evict each other from an L1 cache of 8 ways,
// which makes a summary 1.7 times as slow.
constexpr int64_t kRowsInPlace = 8;
// On a processor that PrefersReadingInOrder, a sum of columns from memory takes an eighth less time
// in tiles of this size, though one from cache takes a fifth more.
constexpr int64_t kShortTileBytes = 8 << 10;
// With shorter rows, a third of a tile is too little to gain by being read as a stream.
constexpr int64_t kMinStreamedWidth = 256;

// Fewer of the summary's parts are faster in their own kernels. And only one part may be missing,
// since there is one set of lanes for what nobody wants.
constexpr size_t kMinSummaryParts = SummaryKernel::kParts - 1;

// How many rows of `width` columns to lay side by side.
int64_t FoldFor(int64_t width, int64_t rows) {
  const int64_t fold = std::min(kFoldedWidth / width, rows / kMinFoldedRows);
  // Whole vectors, if possible.
  return fold >= kMaxLanes ? fold - fold % kMaxLanes : std::max<int64_t>(fold, 1);
}

// Whether these cells and samples fill a stretch of memory, which the next task's continues.
bool IsLongStretch(const InputBuffer& input, const Layout& layout, Range cells, Range samples) {
  const auto extent = [](const Runs& runs, Range range) {
    return OffsetOf(runs, range.end - 1) - OffsetOf(runs, range.begin);
  };
  return input.bytes() >= 4 * StreamPrefetcher::kBlockBytes && layout.kept.size() <= 1 &&
         layout.reduced.size() <= 1 &&
         extent(layout.kept, cells) + extent(layout.reduced, samples) <
             cells.size() * samples.size();
}

}  // namespace

Pattern PatternOf(const Layout& layout) {
  const int64_t rows = Innermost(layout.reduced).size;
  if (layout.reduces_innermost()) {
    if (rows >= kMinRowLength || layout.kept.empty()) return Pattern::kRows;
    const bool tall = layout.samples >= rows * kMinFoldedRows;
    return tall && rows * Innermost(layout.kept).size >= kMaxLanes ? Pattern::kPanels
                                                                   : Pattern::kGather;
  }
  const bool one_panel = layout.kept.size() <= 1 && layout.reduced.size() <= 1;
  return one_panel || rows * Innermost(layout.kept).size >= kMinPanelElements ? Pattern::kColumns
                                                                              : Pattern::kGather;
}

bool FoldsAtOnce(const Layout& layout) {
  const Pattern pattern = PatternOf(layout);
  if (pattern == Pattern::kRows) {
    return layout.reduced.size() == 1 && layout.samples <= kTileElements;
  }
  const bool never_folds =
      pattern == Pattern::kColumns && 2 * Innermost(layout.kept).size > kFoldedWidth;
  return never_folds ? layout.samples <= kSegmentRows : layout.samples < 2 * kMinFoldedRows;
}

int64_t CellsPerTask(const Layout& layout, int64_t elements) {
  if (PatternOf(layout) == Pattern::kRows) {
    return std::clamp<int64_t>(elements / layout.reduced.back().size, 1, kMaxColumns);
  }
  // Narrow columns fold only while a task holds whole rows of them.
  const int64_t width = Innermost(layout.kept).size;
  return width < kMaxColumns ? kMaxColumns - kMaxColumns % width : kMaxColumns;
}

void TileReducer::Open(const Stage& stage, const StepSource& source,
                       std::span<const Target> targets) {
  input_ = &stage.inputs[source.input];
  interpreter_ = input_->formula >= 0 ? &ThreadScratch<Interpreter>() : nullptr;
  prefetched_ = interpreter_ == nullptr ? input_ : nullptr;
  if (interpreter_ != nullptr)
    interpreter_->Open(stage, stage.formulas[input_->formula], &prefetched_);
  filter_ = Filter(stage, source);
  source_ = &source;
  first_cell_ = 0;
  in_long_stretch_ = false;
  tracks_.clear();
  for (const Target& target : targets) {
    const Statistic& statistic = *target.statistic;
    TileFormat format = FormatFor(statistic, input_->dtype, filter_);
    format.skips_nan_itself = format.weighted && !filter_.present();
    const bool plain = !format.weighted && !IsFloat(input_->dtype);
    if (const Kernel* narrow = plain ? NarrowKernel(statistic, input_->dtype) : nullptr) {
      tracks_.push_back({target, {TileType::kStored}, *narrow});
    } else {
      tracks_.push_back({target, format, KernelFor(statistic, format)});
    }
  }
  ChooseSummary();
}

void TileReducer::ChooseSummary() {
  summary_ = {};
  if (tracks_.size() < kMinSummaryParts) return;
  summary_lanes_.fill(&unwanted_lanes_);
  absl::InlinedVector<Track*, SummaryKernel::kParts> parts;
  for (size_t i = 0; i < tracks_.size(); ++i) {
    const auto part = SummaryKernel::PartFor(*tracks_[i].target.statistic, tracks_[i].format);
    if (!part || summary_lanes_[*part] != &unwanted_lanes_) continue;
    summary_lanes_[*part] = &lanes_[i];
    parts.push_back(&tracks_[i]);
  }
  if (parts.size() < kMinSummaryParts) return;
  summary_ = BestSummaryKernel();
  for (Track* track : parts) track->summarized = true;
}

void TileReducer::Fold(const Stage& stage, const StepSource& source, Range cells, Range samples,
                       std::span<const Target> targets, const Cancellation& cancellation) {
  Open(stage, source, targets);
  cancellation_ = &cancellation;
  first_cell_ = cells.begin;
  in_long_stretch_ =
      prefetched_ != nullptr && IsLongStretch(*prefetched_, source.layout, cells, samples);
  switch (PatternOf(source.layout)) {
    case Pattern::kRows:
      return FoldRows(cells, samples);
    case Pattern::kColumns:
      return FoldColumns(cells, samples);
    case Pattern::kPanels:
      return FoldPanels(cells, samples);
    case Pattern::kGather:
      return FoldGathered(cells, samples);
  }
}

template <class Use>
void TileReducer::ForEachTile(const Window& window, decltype(SummaryKernel::add_rows) summarize,
                              Use use) {
  loader_.Open(*input_, filter_, window, interpreter_);
  std::span<const std::byte> ahead;
  if (prefetched_ != nullptr) ahead = window.Ahead(*prefetched_);
  // Each track's kernel prefetches its share.
  const size_t share = ahead.size() / tracks_.size();
  const auto load = [&](const Track& track, size_t shares) {
    Tile tile = loader_.Load(*track.target.statistic, track.format);
    tile.ahead = std::exchange(ahead, ahead.subspan(shares * share)).first(shares * share);
    tile.in_long_stretch = in_long_stretch_ && !PrefersReadingInOrder();
    return tile;
  };
  if (summarize != nullptr) {
    summarize(load(*std::ranges::find_if(tracks_, &Track::summarized),
                   std::ranges::count_if(tracks_, &Track::summarized)),
              summary_lanes_);
  }
  for (size_t i = 0; i < tracks_.size(); ++i) {
    const Track& track = tracks_[i];
    if (track.active && (summarize == nullptr || !track.summarized)) use(i, load(track, 1));
  }
}

void TileReducer::FoldRowsOf(const Window& window, int64_t cell, int64_t sample) {
  const auto fold = [&](size_t i, const Tile& tile) {
    const Track& track = tracks_[i];
    track.kernel.rows(tile, *track.target.statistic, DestinationOf(track, cell, sample));
  };
  ForEachTile(window, summary_.add_rows, fold);
  for (size_t i = 0; i < tracks_.size(); ++i) {
    const Track& track = tracks_[i];
    if (!track.summarized) continue;
    const Destination destination = DestinationOf(track, cell, sample).ForRows(window.rows);
    lanes_[i].pass = 0;
    lanes_[i].rows = window.width;
    if (track.kernel.end_columns(*track.target.statistic, lanes_[i], destination)) continue;
    fold(i, loader_.Load(*track.target.statistic, track.format));  // A row needs more passes.
  }
}

// Whether memory sets the pace: one kernel does little with each element of a long stretch.
bool TileReducer::WaitsForMemory(int64_t width) const {
  return in_long_stretch_ && tracks_.size() == 1 && tracks_.front().kernel.reads_streams &&
         ReadsInPlace(width);
}

// Three distant streams take a quarter less time than one, even one that is prefetched.
bool TileReducer::ReadsStreams(int64_t width) const {
  return WaitsForMemory(width) && width >= kMinStreamedWidth && width <= kTileElements;
}

void TileReducer::FoldRows(Range cells, Range samples) {
  const Layout& layout = source_->layout;
  const bool reads_streams = ReadsStreams(samples.size());
  if (reads_streams) prefetched_ = nullptr;
  for (Range run{0, samples.begin}; run.end < samples.end;) {
    run = PieceAt(layout.reduced, run.end, samples);
    const int64_t run_offset = OffsetOf(layout.reduced, run.begin);
    const int64_t rows_per_tile =
        reads_streams ? kMaxTileRows
                      : std::max<int64_t>(kTileElements / std::max(run.size(), kMinRowLength), 1);
    for (Range group{0, cells.begin}; group.end < cells.end;) {
      group = PieceAt(layout.kept, group.end, cells);
      group.end = std::min(group.end, group.begin + rows_per_tile);
      const int64_t offset = run_offset + OffsetOf(layout.kept, group.begin);
      for (int64_t done = 0; done < run.size(); done += kTileElements) {
        if (GivesUp()) return;
        const Window window{offset + done, group.size(), std::min(kTileElements, run.size() - done),
                            Innermost(layout.kept).stride};
        FoldRowsOf(window, group.begin, run.begin + done);
      }
    }
  }
}

template <class WindowAt>
bool TileReducer::FoldSegment(Range cells, Range samples, int64_t fold, WindowAt window_at,
                              bool adjacent) {
  for (size_t i = 0; i < tracks_.size(); ++i) {
    tracks_[i].active = true;
    lanes_[i].pass = 0;
    lanes_[i].rows = 0;
  }
  unwanted_lanes_.rows = 0;
  for (auto summarize = summary_.add_columns; std::ranges::any_of(tracks_, &Track::active);
       summarize = nullptr) {
    for (int64_t sample = samples.begin; sample < samples.end;) {
      if (GivesUp()) return false;
      const Window window = window_at(sample);
      ForEachTile(window, summarize, [&](size_t i, const Tile& tile) {
        tracks_[i].kernel.add_columns(tile, *tracks_[i].target.statistic, lanes_[i]);
      });
      sample += window.rows * fold;
    }
    for (size_t i = 0; i < tracks_.size(); ++i) {
      Track& track = tracks_[i];
      if (!track.active) continue;
      Destination destination = DestinationOf(track, cells.begin, samples.begin);
      destination.cells = cells.size();
      destination.fold = fold;
      destination.adjacent = adjacent;
      track.active = !track.kernel.end_columns(*track.target.statistic, lanes_[i], destination);
    }
  }
  return true;
}

// Whether all kernels read the input where it lies. A tile then need not fit in a loader's plane.
bool TileReducer::ReadsInPlace(int64_t width) const {
  const auto in_place = [&](const Track& track) {
    return track.format.weighted == track.format.skips_nan_itself &&
           IsStoredAs(input_->dtype, track.format.type) &&
           (IsFloat(input_->dtype) || track.format.type == TileType::kStored);
  };
  return interpreter_ == nullptr && width % kMaxLanes == 0 &&
         std::ranges::all_of(tracks_, in_place);
}

// More rows spread the cost of loading and storing the lanes.
int64_t TileReducer::RowsPerTile(int64_t width) const {
  if (WaitsForMemory(width) && PrefersReadingInOrder()) {
    return std::max<int64_t>(kShortTileBytes / SizeOf(input_->dtype) / width, 2);
  }
  const int64_t rows = kRowsInPlace * CeilDiv(sizeof(float), SizeOf(input_->dtype));
  return std::max<int64_t>(kTileElements / width, ReadsInPlace(width) ? rows : 1);
}

void TileReducer::FoldColumns(Range cells, Range samples) {
  const Layout& layout = source_->layout;
  const int64_t row_stride = Innermost(layout.reduced).stride;
  for (Range strip{0, cells.begin}; strip.end < cells.end;) {
    strip = PieceAt(layout.kept, strip.end, cells);
    const int64_t strip_offset = OffsetOf(layout.kept, strip.begin);
    for (Range segment{0, samples.begin}; segment.end < samples.end;) {
      // Only rows that follow each other without a gap can lie side by side.
      const Range run = PieceAt(layout.reduced, segment.end, samples);
      const int64_t fold = strip.size() == row_stride ? FoldFor(strip.size(), run.size()) : 1;
      const int64_t rows =
          std::min(kSegmentRows, (fold > 1 ? run.size() : samples.end - run.begin) / fold);
      segment = {run.begin, run.begin + rows * fold};
      const int64_t width = strip.size() * fold;
      const int64_t most_rows = RowsPerTile(width);
      const auto window_at = [&](int64_t sample) {
        const int64_t available = PieceAt(layout.reduced, sample, segment).size() / fold;
        return Window{strip_offset + OffsetOf(layout.reduced, sample),
                      std::min(available, most_rows), width, row_stride * fold};
      };
      if (!FoldSegment(strip, segment, fold, window_at)) return;
    }
  }
}

void TileReducer::FoldPanels(Range cells, Range samples) {
  const Layout& layout = source_->layout;
  const int64_t fold = layout.reduced.back().size;
  const Runs outer(layout.reduced.begin(), layout.reduced.end() - 1);
  const Range rows{CeilDiv(samples.begin, fold), samples.end / fold};
  if (rows.size() <= 0) return FoldGathered(cells, samples);
  FoldGathered(cells, {samples.begin, rows.begin * fold});
  for (Range strip{0, cells.begin}; strip.end < cells.end;) {
    strip = PieceAt(layout.kept, strip.end, cells);
    strip.end = std::min(strip.end, strip.begin + kMaxColumns / fold);
    const int64_t width = strip.size() * fold;
    for (Range segment{0, rows.begin}; segment.end < rows.end;) {
      segment = {segment.end, std::min(rows.end, segment.end + kSegmentRows)};
      const auto window_at = [&](int64_t sample) {
        const int64_t available = PieceAt(outer, sample / fold, segment).size();
        return Window{OffsetOf(layout.kept, strip.begin) + OffsetOf(outer, sample / fold),
                      std::min(available, kTileElements / width), width, outer.back().stride};
      };
      const Range own{segment.begin * fold, segment.end * fold};
      if (!FoldSegment(strip, own, fold, window_at, /*adjacent=*/true)) return;
    }
  }
  FoldGathered(cells, {rows.end * fold, samples.end});
}

// As far as it can, a tile holds all samples of its cells, so that no cache line is fetched twice.
void TileReducer::FoldGathered(Range cells, Range samples) {
  if (samples.size() == 0) return;
  const int64_t fitting = kTileElements / samples.size() / kMaxLanes * kMaxLanes;
  const int64_t width = std::max(fitting, 2 * kMaxLanes);
  for (int64_t first = cells.begin; first < cells.end; first += width) {
    if (!FoldGatheredStrip({first, std::min(cells.end, first + width)}, samples)) return;
  }
}

bool TileReducer::FoldGatheredStrip(Range cells, Range samples) {
  const Layout& layout = source_->layout;
  FillOffsets(layout.kept, cells, cell_offsets_.data());
  for (Range segment{0, samples.begin}; segment.end < samples.end;) {
    const int64_t left = samples.end - segment.end;
    const int64_t fold = FoldFor(cells.size(), left);
    segment = {segment.end, segment.end + std::min(kSegmentRows, left / fold) * fold};
    const int64_t width = cells.size() * fold;
    const auto window_at = [&](int64_t sample) {
      const int64_t rows = std::min((segment.end - sample) / fold, kTileElements / width);
      FillOffsets(layout.reduced, {sample, sample + rows * fold}, sample_offsets_.data());
      return Window{.rows = rows,
                    .width = width,
                    .outer_offsets = std::span(sample_offsets_).first(rows * fold),
                    .inner_offsets = std::span(cell_offsets_).first(cells.size())};
    };
    if (!FoldSegment(cells, segment, fold, window_at)) return false;
  }
  return true;
}

void TileReducer::FoldSequence(const RowSequence& rows, Range samples, int64_t first_state) {
  if (rows.width == 1 && rows.folds()) {
    for (Track& track : tracks_) track.active = true;
    for (int64_t first = samples.begin; first < samples.end; first += kTileElements) {
      const int64_t length = std::min(kTileElements, samples.end - first);
      FoldRowsOf(rows.WindowAt(first, 1, length), first_state, first);
    }
    return;
  }
  for (Range segment{0, samples.begin}; segment.end < samples.end;) {
    const int64_t left = samples.end - segment.end;
    const int64_t fold = rows.folds() ? FoldFor(rows.width, left) : 1;
    segment = {segment.end, segment.end + std::min(kSegmentRows, left / fold) * fold};
    FoldSegment({first_state, first_state + rows.width}, segment, fold, [&](int64_t sample) {
      return rows.WindowAt(
          sample, std::min((segment.end - sample) / fold, kTileElements / (rows.width * fold)),
          fold);
    });
  }
}

}  // namespace tdreduce::cpu
