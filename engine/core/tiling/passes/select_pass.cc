// Exact quantiles. Where it can, a tile holds all samples of its cells. Otherwise the cells are cut
// into bands, and a RankSearch reads each band's samples a few times. The results are the same.
#include <algorithm>
#include <optional>
#include <utility>

#include "engine/core/tiling/bands.h"
#include "engine/core/tiling/pass.h"
#include "engine/core/tiling/passes/rank_search.h"
#include "engine/core/tiling/passes/sorted_index.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// A search's tile has this many elements for each result, as far as memory goes, and its tallies
// twice as many words. Two rounds then suffice for a million samples of float32.
constexpr int64_t kSearchElementsPerResult = 2048;
constexpr int64_t kTallyWordsPerElement = 2;
constexpr int64_t kMaxTallyWords = 1 << 30;  // Their offsets are int32.
constexpr int64_t kLikelyRounds = 3;
constexpr int64_t kMaxSearchTiles = int64_t{1} << 62;

// A band must be a box of the results, which have the segments between `outer` and `inner`.
InferredShape SelectCellShape(const Analysis& analysis, const SelectStep& step) {
  InferredShape shape(step.cells);
  shape.Require({step.segments.inner, 1});
  shape.Adopt(analysis.CellShapeOf(step.sources, step.cells));
  return shape;
}

class SelectPass final : public Pass {
 public:
  SelectPass(const Analysis& analysis, graph::ArrayId id, Destinations destinations)
      : Pass(analysis, std::move(destinations)),
        step_(std::get<SelectStep>(analysis.flow().step(id))),
        quantiles_(std::ssize(step_.q)),
        bands_(analysis, step_.sources, step_.samples, SelectCellShape(analysis, step_)) {}

  int64_t best_tile_elements() const override {
    const auto usual = static_cast<double>(analysis_.tiling().tile_elements);
    const auto roomy = static_cast<double>(analysis_.roomy_tile_elements());
    // Backends keep more for each sample of a segment, and give a weighted cell one thread.
    const double half = std::max(roomy / 2, usual);
    const double most = step_.segments.present() ? half : step_.is_weighted() ? usual : roomy;
    const auto cells = static_cast<double>(step_.cells);
    if (const double least = LeastCompleteTile(); least <= most) {
      return static_cast<int64_t>(
          std::min(std::max(least, usual), cells * static_cast<double>(per_cell())));
    }
    const auto results = static_cast<double>(step_.result_cells() * quantiles_);
    return static_cast<int64_t>(std::clamp(results * kSearchElementsPerResult, usual, half));
  }

  void Cut(int64_t tile_elements) override {
    searches_ = static_cast<double>(tile_elements) < LeastCompleteTile();
    if (searches_) return CutForSearch(tile_elements);
    const int64_t cells = tile_elements / per_cell();
    complete_ = Grid(SelectCellShape(analysis_, step_), cells, cells);
  }

  int64_t tiles() const override {
    return searches_ ? SearchTiles(RankSearch::MostRounds(step_)) : complete_.tiles();
  }
  int64_t likely_tiles() const override {
    if (!searches_) return tiles();
    // A sorted index spares each range of segments the rows of the others.
    return SearchTiles(kLikelyRounds) / (step_.segments.sorted ? ranges() : 1);
  }

  std::vector<int64_t> TilesToProbe() const override {
    if (!searches_) return Pass::TilesToProbe();
    std::vector<int64_t> tiles = bands_.TilesToProbe();
    std::erase(tiles, bands_.tiles_per_band());
    tiles.push_back(tiles_per_round());
    return tiles;
  }

  bool Needs(int64_t number) const override {
    if (!searches_) return true;
    if (number / tiles_per_round() != round_) return false;
    const Place place = PlaceOf(number);
    return !step_.segments.sorted || place.tile >= bands_.tiles_per_band() ||
           !SortedIndexMisses(analysis_.flow()[step_.segments.index], bands_.SamplesOf(place.tile),
                              place.segments);
  }

  absl::Status AddTile(int64_t number, Batch& batch) override {
    if (!searches_) return AddComplete(complete_.Tile(number), batch);
    const Place place = PlaceOf(number);
    if (place.tile < bands_.tiles_per_band()) return AddTallies(place, batch);
    if (place.tile == bands_.tiles_per_band()) {
      batch.Deliver([this, place](const Batch::Outputs&) { return EndRound(place); });
    }
    batch.Close();
    return absl::OkStatus();
  }

 private:
  // A tile of a search. A round has the tiles of its band, one that ends the round, and an empty
  // one. Batches are built one ahead of the run, and the empty tile makes a batch by itself, so the
  // round has ended before a tile of the next is asked for.
  struct Place {
    int64_t band_start = 0;  // The band's first tile, as Bands counts them.
    Window segments;
    int64_t tile = 0;  // Within the round.
  };

  int64_t per_cell() const { return std::max(step_.samples, quantiles_ * step_.segments.count); }

  // The elements of the least tile that has all samples of its cells, in runs that are long.
  double LeastCompleteTile() const {
    if (step_.sources.empty()) return 0;
    const Run samples{step_.samples, SampleDim(step_.sources.front().layout).stride};
    return std::max(analysis_.tiling().LeastTile(samples),
                    step_.segments.present() ? static_cast<double>(per_cell()) : 0);
  }

  // One search takes all segments if its band is then still about a cache line wide.
  void CutForSearch(int64_t tile_elements) {
    const int64_t least_words = RankSearch::LeastWords(step_);
    const int64_t words =
        std::max(std::min(kTallyWordsPerElement * tile_elements, kMaxTallyWords), least_words);
    const int64_t result_cells = words / least_words;
    const int64_t narrowest =
        std::min({step_.segments.inner, CeilDiv(analysis_.tiling().min_run, 4), result_cells});
    const int64_t cells = std::max(result_cells / step_.segments.count, narrowest);
    bands_.Cut(tile_elements, {cells, cells});
    range_ = std::min(step_.segments.count, result_cells / bands_.band_cells());
    words_ = std::min(words, search_cells() * RankSearch::MostWords(step_));
  }

  int64_t ranges() const { return CeilDiv(step_.segments.count, range_); }
  int64_t search_cells() const { return bands_.band_cells() * range_; }
  int64_t tiles_per_round() const { return bands_.tiles_per_band() + 2; }
  // Ranges times samples can pass the range of int64, in a call that no one would admit.
  int64_t SearchTiles(int64_t rounds) const {
    const int64_t searches = bands_.tiles() / bands_.tiles_per_band() * ranges();
    const int64_t per_search = rounds * tiles_per_round();
    return std::min(searches, kMaxSearchTiles / per_search) * per_search;
  }

  Place PlaceOf(int64_t number) const {
    const int64_t search = number / tiles_per_round() / RankSearch::MostRounds(step_);
    const int64_t first = search % ranges() * range_;
    return {search / ranges() * bands_.tiles_per_band(),
            Window::Range(first, std::min(range_, step_.segments.count - first)),
            number % tiles_per_round()};
  }

  int64_t state_bytes() const override {
    if (!searches_) return 0;
    return RankSearch::Bytes(step_, search_cells(), words_) +
           search_cells() * quantiles_ * int64_t{sizeof(uint64_t)};
  }

  // Where the results of those cells and segments lie. The cells are a tile of SelectCellShape.
  Window ResultsOf(const Window& cells, const Window& segments) const {
    const int64_t inner = step_.segments.inner;
    const int64_t shape[] = {step_.cells / inner, step_.segments.count, inner};
    const Layout layout = MakeLayout(shape, 0b010);
    const Interleaved both(cells.Through(layout.kept).value(),
                           segments.Through(layout.reduced).value());
    return Window::Whole(quantiles_).Around(both.window, step_.result_cells());
  }

  // Narrows the segments of a tile's step to those of its cells and samples.
  absl::Status SliceSegments(const Window& cells, const Window& samples, const Window& segments,
                             Slicer& slicer, SelectStep& part) const {
    if (!step_.segments.present()) return absl::OkStatus();
    const int64_t inner = step_.segments.inner;
    const Window columns = cells.Through({{step_.cells / inner, 0}, {inner, 1}}).value();
    TDREDUCE_ASSIGN_OR_RETURN(const graph::ArrayId index,
                              slicer.Slice(step_.segments.index, samples));
    part.segments = {index, segments.offset(), segments.elements(),
                     columns.Distinct().first.elements()};
    return absl::OkStatus();
  }

  absl::Status AddComplete(const Window& cells, Batch& batch) {
    Slicer slicer(analysis_, carries_, batch);
    SelectStep part = step_;
    part.cells = cells.elements();
    for (StepSource& source : part.sources) {
      TDREDUCE_ASSIGN_OR_RETURN(
          source, slicer.SliceCells(source, cells, Window::Whole(source.layout.samples)));
    }
    const Window segments = Window::Whole(step_.segments.count);
    TDREDUCE_RETURN_IF_ERROR(
        SliceSegments(cells, Window::Whole(step_.samples), segments, slicer, part));
    const Window results = ResultsOf(cells, segments);
    for (const Destination& destination : destinations_) {
      DeliverArray(batch.flow().AddStep(part, destination.dtype, results.elements()),
                   {&destination, 1}, results, batch);
    }
    return absl::OkStatus();
  }

  RankSearch& SearchAt(const Place& place) {
    if (!search_) {
      const int64_t cells = bands_.CellsOf(place.band_start).elements();
      search_.emplace(step_, cells * place.segments.elements(), words_);
    }
    return *search_;
  }

  absl::Status AddTallies(const Place& place, Batch& batch) {
    Slicer slicer(analysis_, carries_, batch);
    TDREDUCE_ASSIGN_OR_RETURN(Bands::Tile tile,
                              bands_.Slice(place.band_start + place.tile, slicer));
    SelectStep part{.cells = tile.cells.elements(),
                    .samples = tile.samples,
                    .sources = std::move(tile.sources),
                    .order = step_.order,
                    .skip_nan = step_.skip_nan};
    TDREDUCE_RETURN_IF_ERROR(
        SliceSegments(tile.cells, tile.positions, place.segments, slicer, part));

    int64_t intervals = part.result_cells() * RankSearch::MostIntervals(step_);
    int64_t words = words_;
    if (!batch.is_probe()) {
      const RankSearch& search = SearchAt(place);
      intervals = std::ssize(search.intervals());
      words = search.words();
      intervals_.data = reinterpret_cast<const std::byte*>(search.intervals().data());
    }
    intervals_.elements = intervals * kKeyIntervalWords;
    part.intervals = batch.AddLoad(intervals_, Window::Whole(intervals_.elements));
    const int32_t output =
        batch.Want(batch.flow().AddStep(std::move(part), DType::kInt64, words), DType::kInt64);
    batch.Deliver([this, output](const Batch::Outputs& outputs) {
      search_->Add(reinterpret_cast<const uint64_t*>(outputs[output]));
      return absl::OkStatus();
    });
    return absl::OkStatus();
  }

  absl::Status EndRound(const Place& place) {
    RankSearch& search = SearchAt(place);
    TDREDUCE_RETURN_IF_ERROR(search.Narrow());
    ++round_;
    if (!search.done()) return absl::OkStatus();

    const Window window = ResultsOf(bands_.CellsOf(place.band_start), place.segments);
    const auto room = std::make_unique_for_overwrite<uint64_t[]>(window.elements());
    auto* const results = reinterpret_cast<std::byte*>(room.get());
    for (const Destination& destination : destinations_) {
      search.Write(destination.dtype, results);
      TDREDUCE_RETURN_IF_ERROR(destination.write(window, results));
    }
    search_.reset();
    round_ = RoundUp(round_, RankSearch::MostRounds(step_));
    return absl::OkStatus();
  }

  const SelectStep& step_;
  const int64_t quantiles_;
  bool searches_ = false;
  Grid complete_;  // The cells of each tile, unless it searches. The rest is for if it does.

  Bands bands_;
  int64_t range_ = 1;  // The segments of one search.
  int64_t words_ = 0;  // The most for its tallies.
  int64_t round_ = 0;  // The present round, counted over all searches as if each had MostRounds.
  std::optional<RankSearch> search_;
  Buffer intervals_{DType::kInt64};
};

}  // namespace

std::unique_ptr<Pass> MakeSelectPass(const Analysis& analysis, graph::ArrayId id,
                                     Destinations destinations) {
  return std::make_unique<SelectPass>(analysis, id, std::move(destinations));
}

}  // namespace tdreduce::core
