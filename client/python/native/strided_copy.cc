#include "client/python/native/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "absl/container/inlined_vector.h"

namespace tdreduce::python {
namespace {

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

// The source lies close along `rows`, and the copy along `columns`. Squares go through a buffer, so
// that each side is touched in whole cache lines, even where a power of two as its step would make
// those lines evict each other.
template <size_t kBytes>
void Transpose(const std::byte* from, CopyDim rows, CopyDim columns, std::byte* to) {
  constexpr int64_t kSide = 64;
  constexpr int64_t kAhead = 32;  // Columns lie too far apart for the hardware to prefetch them.
  constexpr int64_t kPitch = (kSide + 1) * kBytes;
  std::array<std::byte, kSide * kPitch> square;
  for (int64_t left = 0; left < columns.size; left += kSide) {
    const int64_t width = std::min(kSide, columns.size - left);
    for (int64_t top = 0; top < rows.size; top += kSide) {
      const int64_t height = std::min(kSide, rows.size - top);
      for (int64_t i = 0; i < width; ++i) {
        const std::byte* column = from + top * rows.from_step + (left + i) * columns.from_step;
        if (rows.from_step == kBytes) {
          if (left + i + kAhead < columns.size) {
            const std::byte* const ahead = column + kAhead * columns.from_step;
            for (size_t at = 0; at < height * kBytes; at += 64)
              __builtin_prefetch(ahead + at, 0, 2);
          }
          std::memcpy(&square[i * kPitch], column, height * kBytes);
        } else {
          CopyRow<kBytes>(column, rows.from_step, height, &square[i * kPitch]);
        }
      }
      for (int64_t i = 0; i < height; ++i) {
        CopyRow<kBytes>(&square[i * kBytes], kPitch, width,
                        to + (top + i) * rows.to_step + left * kBytes);
      }
    }
  }
}

// `dims` begins with the innermost.
template <size_t kBytes>
void CopyAll(CopyDims dims, const std::byte* array, std::byte* packed) {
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
    Transpose<kBytes>(from, rows, inner, to);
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
  const auto copy = element_bytes == 1   ? CopyAll<1>
                    : element_bytes == 2 ? CopyAll<2>
                    : element_bytes == 4 ? CopyAll<4>
                                         : CopyAll<8>;
  copy(std::move(dims), array, packed);
}

}  // namespace tdreduce::python
