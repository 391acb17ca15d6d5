#include "engine/formats/binary/box_reads.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "engine/formats/limits.h"
#include "engine/formats/tensor_reader.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

// A read costs about as much as copying this many bytes.
constexpr int64_t kReadCostBytes = 4 << 10;

// `part` in the coordinates of `outer`.
Box RelativeTo(const Box& outer, Box part) {
  for (size_t dim = 0; dim < part.start.size(); ++dim) part.start[dim] -= outer.start[dim];
  return part;
}

}  // namespace

absl::StatusOr<int64_t> ReadBox(const ArrayInBytes& array, const Box& box, char* out) {
  const BoxRuns runs(array.shape, box);
  const int64_t size = SizeOf(array.dtype);
  const int64_t length = runs.length() * size;
  const auto start_of = [&](int64_t run) { return array.offset + runs.Offset(run) * size; };
  int64_t overhead = -kReadCostBytes;
  std::string window;
  for (int64_t run = 0, next = 0; run < runs.count(); run = next) {
    const int64_t first = start_of(run);
    int64_t end = first + length;
    for (++next; next < runs.count(); ++next) {
      const int64_t start = start_of(next);
      if (start - end > kReadCostBytes || start + length - first > kBlockBytes) break;
      end = start + length;
    }
    overhead += kReadCostBytes + (end - first) - (next - run) * length;
    if (next == run + 1) {
      TDREDUCE_RETURN_IF_ERROR(array.bytes.Read(first, length, out + run * length));
      continue;
    }
    window.resize(end - first);
    TDREDUCE_RETURN_IF_ERROR(array.bytes.Read(first, end - first, window.data()));
    for (int64_t i = run; i < next; ++i) {
      std::memcpy(out + i * length, &window[start_of(i) - first], length);
    }
  }
  return overhead;
}

absl::Status TiledCopy::Fill(const ArrayInBytes& array, const Shape& tile, Budget& budget) {
  // Each slab is written in as many pieces as it meets tiles, so it is large.
  constexpr int64_t kSlabBytes = 16 << 20;
  const int64_t size = SizeOf(array.dtype);
  if (file_ == nullptr) {
    TDREDUCE_ASSIGN_OR_RETURN(file_, budget.MakeTemporaryCopy(ElementsOf(array.shape) * size));
  }
  Budget::Loan loan(budget);
  TDREDUCE_RETURN_IF_ERROR(loan.Add(2 * std::min(kSlabBytes, ElementsOf(array.shape) * size)));
  dtype_ = array.dtype;
  shape_ = array.shape;
  tile_ = tile;
  const Shape slab_shape = ChooseTile(shape_, kSlabBytes / size);
  std::string elements(ElementsOf(slab_shape) * size, '\0');
  std::string piece;
  piece.reserve(elements.size());
  const absl::Status status = ForEachTile(Box::Whole(shape_), slab_shape, [&](const Box& slab) {
    TDREDUCE_RETURN_IF_ERROR(ReadBox(array, slab, elements.data()).status());
    const std::shared_ptr<TensorReader> reader = ReaderOf({dtype_, slab.shape, elements.data()});
    // A slab is contiguous in the array, so its part of a tile is contiguous in the tile.
    return ForEachPart(slab, [&](const Box& whole_tile, const Box& part) {
      TDREDUCE_RETURN_IF_ERROR(budget.CheckCancelled());
      piece.resize(part.elements() * size);
      TDREDUCE_RETURN_IF_ERROR(reader->Read(RelativeTo(slab, part), piece.data()));
      const BoxRuns run(whole_tile.shape, RelativeTo(whole_tile, part));
      return file_->Write(OffsetOf(whole_tile) + run.Offset(0) * size, piece);
    });
  });
  if (!status.ok()) tile_.clear();
  return status;
}

absl::StatusOr<int64_t> TiledCopy::Read(const Box& box, char* out, Budget& budget) const {
  const int64_t most = std::min(box.elements(), ElementsOf(tile_)) * SizeOf(dtype_);
  Budget::Loan loan(budget);
  TDREDUCE_RETURN_IF_ERROR(loan.Add(most));
  TDREDUCE_RETURN_IF_ERROR(budget.CheckCancelled());
  int64_t overhead = -kReadCostBytes;
  std::string piece;
  piece.reserve(most);
  TDREDUCE_RETURN_IF_ERROR(ForEachPart(box, [&](const Box& tile, const Box& part) -> absl::Status {
    const bool is_all = part.shape == box.shape;
    if (!is_all) piece.resize(part.elements() * SizeOf(dtype_));
    TDREDUCE_ASSIGN_OR_RETURN(const int64_t own,
                              ReadBox({*file_, OffsetOf(tile), dtype_, tile.shape},
                                      RelativeTo(tile, part), is_all ? out : piece.data()));
    overhead += kReadCostBytes + own;
    if (!is_all) Paste(piece.data(), RelativeTo(box, part), {dtype_, box.shape, out});
    return absl::OkStatus();
  }));
  return overhead;
}

absl::Status TiledCopy::ForEachPart(
    const Box& box, absl::FunctionRef<absl::Status(const Box&, const Box&)> visit) const {
  const auto end = [](const Box& of, size_t dim) { return of.start[dim] + of.shape[dim]; };
  Box hull = box;
  for (size_t dim = 0; dim < shape_.size(); ++dim) {
    hull.start[dim] -= box.start[dim] % tile_[dim];
    hull.shape[dim] = std::min(RoundUp(end(box, dim), tile_[dim]), shape_[dim]) - hull.start[dim];
  }
  return ForEachTile(hull, tile_, [&](const Box& tile) {
    Box part = tile;
    for (size_t dim = 0; dim < shape_.size(); ++dim) {
      part.start[dim] = std::max(tile.start[dim], box.start[dim]);
      part.shape[dim] = std::min(end(tile, dim), end(box, dim)) - part.start[dim];
    }
    return visit(tile, part);
  });
}

// Tiles follow each other in row-major order, and those at the edges are not padded.
int64_t TiledCopy::OffsetOf(const Box& tile) const {
  int64_t elements = 0;
  int64_t section = 1;  // The tile's size on the dims so far.
  for (size_t dim = 0; dim < shape_.size(); ++dim) {
    elements = elements * shape_[dim] + section * tile.start[dim];
    section *= tile.shape[dim];
  }
  return elements * SizeOf(dtype_);
}

}  // namespace tdreduce::formats
