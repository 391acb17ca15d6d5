#include "engine/cpu/load/blocks.h"

#include <algorithm>

#include "engine/cpu/simd/convert.h"

namespace tdreduce::cpu {
namespace {

// Runs shorter than this are gathered, unless they lie side by side.
constexpr int64_t kMinWidth = 16;
// A block that ends with a run needs no gathering, which pays if it keeps this many elements.
constexpr int64_t kMinBlockElements = 128;

bool InOneRun(const Runs& runs, Range range) {
  return PieceAt(runs, range.begin, range).end == range.end;
}

Range Mirrored(Range piece, Range whole) {
  return {whole.begin + whole.end - piece.end, whole.begin + whole.end - piece.begin};
}

// Cuts a range into pieces of at most `most`.
struct Cutter {
  const Runs& runs;
  Range range;
  int64_t most;
  bool ends_with_runs;

  Range At(int64_t begin) const {
    const Range piece{begin, std::min(range.end, begin + most)};
    return ends_with_runs ? PieceAt(runs, begin, piece) : piece;
  }
};

template <class T>
void Scatter(const Window& window, const std::byte* from, int64_t first_row, int64_t rows,
             int64_t pitch, std::byte* to) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* source = reinterpret_cast<const T*>(from) + row * pitch;
    T* target = reinterpret_cast<T*>(to) + window.outer_offsets[first_row + row];
    for (const int64_t inner : window.inner_offsets) target[inner] = *source++;
  }
}

}  // namespace

Window BlockReader::WindowOf(const Runs& outer, Range rows, const Runs& inner, Range columns) {
  Window window{.rows = rows.size(), .width = columns.size(), .stride = Innermost(outer).stride};
  if (InOneRun(outer, rows) && InOneRun(inner, columns) && Innermost(inner).stride == 1 &&
      (window.width >= kMinWidth || window.contiguous())) {
    window.offset = OffsetOf(outer, rows.begin) + OffsetOf(inner, columns.begin);
    return window;
  }
  FillOffsets(outer, rows, outer_offsets_.data());
  FillOffsets(inner, columns, inner_offsets_.data());
  window.outer_offsets = std::span(outer_offsets_).first(window.rows);
  window.inner_offsets = std::span(inner_offsets_).first(window.width);
  return window;
}

void BlockReader::ForEachBlock(const Stage& stage, const StepSource& source, Range cells,
                               Range samples, const BlockFormat& format,
                               const Cancellation& cancellation,
                               absl::FunctionRef<void(const Block&)> use) {
  const InputBuffer& input = stage.inputs[source.input];
  const Filter filter(stage, source);
  const bool weighted = filter.present() || (format.skip_nan && IsFloat(input.dtype));
  const bool by_cell = format.row_per_cell;
  const Runs& outer = by_cell ? source.layout.kept : source.layout.reduced;
  const Runs& inner = by_cell ? source.layout.reduced : source.layout.kept;

  Cutter across{inner, by_cell ? samples : cells, format.max_width};
  Cutter down{outer, by_cell ? cells : samples};
  const Run run = Innermost(inner);
  across.ends_with_runs =
      run.stride == 1 && run.size * down.range.size() >= kMinBlockElements && run.size >= kMinWidth;
  const int64_t width = std::min(
      {across.range.size(), across.most, across.ends_with_runs ? run.size : kTileElements});
  down.most = kTileElements / width;
  down.ends_with_runs = Innermost(outer).size * width >= kMinBlockElements;

  for (Range rows{0, down.range.begin}; rows.end < down.range.end;) {
    rows = down.At(rows.end);
    for (Range columns{0, across.range.begin}; columns.end < across.range.end;) {
      columns = across.At(columns.end);
      if (!cancellation.Check().ok()) return;
      Block block{by_cell ? rows : columns, by_cell ? columns : rows, by_cell};
      if (format.backward) block.samples = Mirrored(block.samples, samples);
      block.window = by_cell ? WindowOf(outer, block.cells, inner, block.samples)
                             : WindowOf(outer, block.samples, inner, block.cells);
      const Window& window = block.window;
      loader_.Open(input, filter, window);
      block.tile = loader_.Load({.skip_nan = format.skip_nan}, {format.type, weighted});
      block.tile.ahead =
          window.Ahead(input, format.backward && block.samples.begin > samples.begin);
      use(block);
    }
  }
}

void BlockReader::Write(const Window& window, const void* results, int64_t pitch, TileType type,
                        DType dtype, std::byte* output) {
  const Converter narrow = NarrowerFor(type, dtype);
  const int64_t size = SizeOf(dtype);
  const auto row_at = [&](int64_t row) {
    return static_cast<const int64_t*>(results) + row * pitch;
  };
  output += window.offset * size;
  if (window.contiguous() && pitch == window.width) {
    return narrow(results, window.elements(), output);
  }
  if (!window.gathered()) {
    for (int64_t row = 0; row < window.rows; ++row) {
      narrow(row_at(row), window.width, output + row * window.stride * size);
    }
    return;
  }
  const auto scatter = size == 1   ? Scatter<uint8_t>
                       : size == 2 ? Scatter<uint16_t>
                       : size == 4 ? Scatter<uint32_t>
                                   : Scatter<uint64_t>;
  for (int64_t row = 0; row < window.rows; row += kTileElements / pitch) {
    const int64_t rows = std::min(kTileElements / pitch, window.rows - row);
    narrow(row_at(row), rows * pitch, narrowed_);
    scatter(window, narrowed_, row, rows, pitch, output);
  }
}

}  // namespace tdreduce::cpu
