#include "client/python/native/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/support/arithmetic.h"
#include "engine/support/lent_threads.h"

namespace tdreduce::python {
namespace {

constexpr int64_t kBlockWidth = 64;  // The columns that are transposed together.
constexpr int64_t kMinBytesPerPart = 256 << 10;

// The steps are in bytes.
struct CopyDim {
  int64_t size = 1;
  int64_t from_step = 0;
  int64_t to_step = 0;
};

using CopyDims = absl::InlinedVector<CopyDim, 4>;

// Calls `copy(from, to)` at each position of the dims, of which the last is the outermost.
template <class Copy>
void ForEachPosition(std::span<const CopyDim> dims, const std::byte* from, std::byte* to,
                     const Copy& copy) {
  if (dims.empty()) return copy(from, to);
  const CopyDim dim = dims.back();
  for (int64_t i = 0; i < dim.size; ++i, from += dim.from_step, to += dim.to_step) {
    dims.size() == 1 ? copy(from, to)
                     : ForEachPosition(dims.first(dims.size() - 1), from, to, copy);
  }
}

template <size_t kBytes>
void CopyRow(const std::byte* from, int64_t from_step, int64_t size, std::byte* to) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < size; ++i) std::memcpy(to + i * kBytes, from + i * from_step, kBytes);
}

// Copies a square whose sides have 16 bytes, with its rows and columns exchanged. Zipping the two
// halves of the rows once for each bit of their number does that.
template <class Word, size_t... kLane>
[[gnu::always_inline]] inline void TransposeSquare(const std::byte* from, int64_t from_step,
                                                   std::byte* to, int64_t to_step,
                                                   std::index_sequence<kLane...>) {
  using Line [[gnu::vector_size(16)]] = Word;
  constexpr size_t kSide = sizeof...(kLane);
  constexpr size_t kHalf = kSide / 2;
  Line lines[kSide];
  (std::memcpy(&lines[kLane], from + int64_t{kLane} * from_step, sizeof(Line)), ...);
#pragma GCC unroll 4
  for (size_t round = 1; round < kSide; round *= 2) {
    const Line old[] = {lines[kLane]...};
#pragma GCC unroll 8
    for (size_t i = 0; i < kHalf; ++i) {
      const Line a = old[i];
      const Line b = old[i + kHalf];
      lines[2 * i] = __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kSide)...);
      lines[2 * i + 1] = __builtin_shufflevector(a, b, (kHalf + kLane / 2 + kLane % 2 * kSide)...);
    }
  }
  (std::memcpy(to + int64_t{kLane} * to_step, &lines[kLane], sizeof(Line)), ...);
}

// The source lies close along `rows`, and the copy along `columns`.
template <class Word>
void TransposeBlock(const std::byte* from, CopyDim rows, CopyDim columns, std::byte* to) {
  constexpr int64_t kBytes = sizeof(Word);
  constexpr int64_t kSide = 16 / kBytes;
  constexpr int64_t kLine = 64;
  constexpr int64_t kAhead = 8;  // Columns lie too far apart for the hardware to prefetch them.
  const int64_t height = rows.from_step == kBytes ? rows.size / kSide * kSide : 0;
  const int64_t width = columns.size / kSide * kSide;
  for (int64_t left = 0; left < width; left += kSide) {
    for (int64_t top = 0; top < height; top += kSide) {
      const std::byte* const square = from + left * columns.from_step + top * kBytes;
      for (int64_t i = 0; top * kBytes % kLine == 0 && i < kSide; ++i) {
        const intptr_t ahead =
            reinterpret_cast<intptr_t>(square) + (std::max(kAhead, kSide) + i) * columns.from_step;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the array.
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), /*rw=*/0, /*locality=*/2);
      }
      TransposeSquare<Word>(square, columns.from_step, to + top * rows.to_step + left * kBytes,
                            rows.to_step, std::make_index_sequence<kSide>());
    }
  }
  for (int64_t column = height == rows.size ? width : 0; column < columns.size; ++column) {
    for (int64_t row = column < width ? height : 0; row < rows.size; ++row) {
      std::memcpy(to + row * rows.to_step + column * kBytes,
                  from + row * rows.from_step + column * columns.from_step, kBytes);
    }
  }
}

// Wide copies go through a buffer, so that they are written in whole cache lines, even where a
// power of two as their step would make those lines evict each other.
template <class Word>
void Transpose(const std::byte* from, CopyDim rows, CopyDim columns, std::byte* to) {
  constexpr int64_t kBytes = sizeof(Word);
  constexpr int64_t kHeight = 512 / kBytes;
  constexpr int64_t kPitch = kBlockWidth * kBytes + 16;
  std::array<std::byte, kHeight * kPitch> buffer;
  const bool is_wide = columns.size >= kBlockWidth;
  for (int64_t top = 0; top < rows.size; top += kHeight) {
    const int64_t height = std::min(kHeight, rows.size - top);
    for (int64_t left = 0; left < columns.size; left += kBlockWidth) {
      const int64_t width = std::min(kBlockWidth, columns.size - left);
      std::byte* const block = to + top * rows.to_step + left * kBytes;
      TransposeBlock<Word>(from + top * rows.from_step + left * columns.from_step,
                           {height, rows.from_step, is_wide ? kPitch : rows.to_step},
                           {width, columns.from_step, kBytes}, is_wide ? buffer.data() : block);
      for (int64_t row = 0; is_wide && row < height; ++row) {
        std::memcpy(block + row * rows.to_step, &buffer[row * kPitch], width * kBytes);
      }
    }
  }
}

// `dims` begins with the innermost.
template <class Word>
void CopyAll(CopyDims dims, const std::byte* array, std::byte* packed) {
  constexpr int64_t kBytes = sizeof(Word);
  const CopyDim inner = dims.front();
  dims.erase(dims.begin());
  if (inner.from_step == kBytes) {
    return ForEachPosition(dims, array, packed, [&](const std::byte* from, std::byte* to) {
      std::memcpy(to, from, inner.size * kBytes);
    });
  }
  const auto distance = [](const CopyDim& dim) {
    return dim.from_step == 0 ? INT64_MAX : std::abs(dim.from_step);
  };
  const auto* const closest = std::ranges::min_element(dims, {}, distance);
  if (closest == dims.end() || distance(*closest) >= std::abs(inner.from_step)) {
    return ForEachPosition(dims, array, packed, [&](const std::byte* from, std::byte* to) {
      CopyRow<kBytes>(from, inner.from_step, inner.size, to);
    });
  }
  const CopyDim rows = *closest;
  dims.erase(closest);
  ForEachPosition(dims, array, packed, [&](const std::byte* from, std::byte* to) {
    Transpose<Word>(from, rows, inner, to);
  });
}

}  // namespace

void CopyStrided(const std::byte* array, std::span<const int64_t> strides, int64_t element_bytes,
                 const Box& box, std::byte* packed) {
  CopyDims dims;
  int64_t to_step = element_bytes;
  for (size_t i = strides.size(); i-- > 0; to_step *= box.shape[i]) {
    const int64_t from_step = strides[i] * element_bytes;
    array += box.start[i] * from_step;
    if (box.shape[i] == 1) continue;
    if (!dims.empty() && dims.back().size * dims.back().from_step == from_step) {
      dims.back().size *= box.shape[i];
    } else {
      dims.push_back({box.shape[i], from_step, to_step});
    }
  }
  if (dims.empty()) dims.emplace_back();
  const auto copy = element_bytes == 1   ? CopyAll<uint8_t>
                    : element_bytes == 2 ? CopyAll<uint16_t>
                    : element_bytes == 4 ? CopyAll<uint32_t>
                                         : CopyAll<uint64_t>;
  // Threads take parts of the outermost dim that is not short. Each then mostly computes what it
  // has copied itself.
  const auto* const shared = std::ranges::max_element(dims, {}, [](const CopyDim& dim) {
    return std::pair(std::min(dim.size, 2 * kBlockWidth), dim.to_step);
  });
  const int64_t unit = shared->size < 2 * kBlockWidth ? 1 : kBlockWidth;
  const int64_t units = CeilDiv(shared->size, unit);
  const int64_t bytes = box.elements() * element_bytes;
  ThreadPool& threads = LentThreads::Get();
  const int64_t parts = std::min<int64_t>({units, bytes / kMinBytesPerPart, threads.threads()});
  if (parts < 2) return copy(std::move(dims), array, packed);
  threads.Run(parts, bytes, [&](int64_t begin, int64_t end) {
    const int64_t first = units * begin / parts * unit;
    CopyDims own = dims;
    own[shared - dims.data()].size = std::min(units * end / parts * unit, shared->size) - first;
    copy(std::move(own), array + first * shared->from_step, packed + first * shared->to_step);
  });
}

}  // namespace tdreduce::python
