#include "engine/cpu/load/tile_loader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/cpu/runtime/row_prefetcher.h"
#include "engine/cpu/simd/convert.h"
#include "engine/stats/families.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t BytesOf(TileType type) { return type == TileType::kFloat ? 4 : 8; }

// Converts strided rows into dense ones, in one call where there are no gaps.
void ConvertRows(Converter convert, const Window& window, const void* from, int64_t from_stride,
                 int64_t from_size, std::byte* to, int64_t to_size) {
  if (from_stride == window.width) return convert(from, window.elements(), to);
  for (int64_t row = 0; row < window.rows; ++row) {
    convert(static_cast<const std::byte*>(from) + row * from_stride * from_size, window.width,
            to + row * window.width * to_size);
  }
}

template <class T>
void Gather(const Window& window, const T* __restrict from, T* __restrict to) {
  const int64_t* inner = window.inner_offsets.data();
  const int64_t width = std::ssize(window.inner_offsets);
  const int64_t length = std::ssize(window.outer_offsets);
  const int64_t first = window.outer_offsets.front();
  if (window.outer_offsets.back() == first + length - 1 &&
      inner[width - 1] == inner[0] + (width - 1) * length) {
    const Converter transpose = TransposerFor(sizeof(T), length);
    if (transpose != nullptr) return transpose(from + first + inner[0], width, to);
  }
  for (const int64_t outer : window.outer_offsets) {
    const T* __restrict row = from + outer;
    int64_t i = 0;
    for (; i + 4 <= width; i += 4) {
      to[i] = row[inner[i]];
      to[i + 1] = row[inner[i + 1]];
      to[i + 2] = row[inner[i + 2]];
      to[i + 3] = row[inner[i + 3]];
    }
    for (; i < width; ++i) to[i] = row[inner[i]];
    to += width;
  }
}

template <class T>
void GatherListed(const Window& window, const T* __restrict from, T* __restrict to) {
  const auto [numbers, length] = window.list;
  const int64_t stride = window.stride;
  const int64_t last = std::ssize(numbers) - 1;
  const RowPrefetcher prefetcher(length * sizeof(T));
  for (int64_t i = 0, count = window.elements() / length; i < count; ++i) {
    prefetcher.Fetch(from + numbers[std::min(i + prefetcher.distance(), last)] * stride);
    if (length == 1) {
      to[i] = from[numbers[i] * stride];
    } else {
      std::memcpy(to + i * length, from + numbers[i] * stride, length * sizeof(T));
    }
  }
}

template <class Integer>
void Residuals(const void* from, int64_t count, void* to) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<double*>(to)[i] = Residual(static_cast<const Integer*>(from)[i]);
  }
}

}  // namespace

TileFormat FormatFor(const Statistic& statistic, DType dtype, const Filter& filter) {
  const Family family = statistic.family;
  const bool weighted = filter.present() || (statistic.skip_nan && IsFloat(dtype));
  if (ReadsIntegers(family)) return {TileType::kInt64, weighted};
  const bool fits_float = FitsFloat32(dtype) && filter.fits_float();
  // Sums of small integers are exact without compensation. So are their moments, while the shift is
  // one of the elements, which a filter rules out.
  const bool exact = !IsFloat(dtype) && ((family == Family::kSum && !filter.has_weights()) ||
                                         (family == Family::kMoments && !filter.present()));
  return {fits_float && (exact || !statistic.precise) ? TileType::kFloat : TileType::kDouble,
          weighted};
}

void TileLoader::Open(const InputBuffer& input, const Filter& filter, const Window& window,
                      Interpreter* interpreter) {
  input_ = &input;
  interpreter_ = interpreter;
  filter_ = filter;
  window_ = window;
  raw_.ready = residuals_.ready = false;
  for (Plane& plane : values_) plane.ready = false;
  for (Plane& plane : weights_) plane.ready = false;
}

Tile TileLoader::Load(const Statistic& statistic, TileFormat format) {
  Tile tile{.rows = window_.rows, .width = window_.width};
  LoadValues(format.type, tile);
  if (format.weighted && !format.skips_nan_itself)
    tile.weights = LoadWeights(format.type, statistic.skip_nan && IsFloat(input_->dtype), tile);
  if (IsStoredAs(input_->dtype, TileType::kInt64) &&
      VisitFamily(statistic.family, []<class F>(F) { return ReadsResiduals<F>; })) {
    tile.residuals = LoadResiduals();
  }
  return tile;
}

std::pair<const std::byte*, int64_t> TileLoader::Raw() {
  if (interpreter_ != nullptr) {
    if (!std::exchange(raw_.ready, true)) interpreter_->Evaluate(window_, raw_.bytes);
    return {raw_.bytes, window_.width};
  }
  const std::byte* start = input_->data + window_.offset * SizeOf(input_->dtype);
  if (in_place()) return {start, window_.stride};
  if (!std::exchange(raw_.ready, true)) {
    VisitDType(input_->dtype, [&]<class T>(T) {
      const auto gather = window_.listed() ? &GatherListed<T> : &Gather<T>;
      gather(window_, reinterpret_cast<const T*>(start), reinterpret_cast<T*>(raw_.bytes));
    });
  }
  return {raw_.bytes, window_.width};
}

void TileLoader::LoadValues(TileType type, Tile& tile) {
  const auto [raw, stride] = Raw();
  const int64_t end = window_.offset + (window_.rows - 1) * stride + window_.width;
  const bool vectors_stay_inside =
      !in_place() || window_.width % kMaxLanes == 0 || end + kMaxLanes <= input_->elements;
  if (type == TileType::kStored || (IsStoredAs(input_->dtype, type) && vectors_stay_inside)) {
    tile.values = raw;
    tile.stride = stride;
    return;
  }
  Plane& plane = values_[static_cast<size_t>(type)];
  if (!std::exchange(plane.ready, true)) {
    ConvertRows(WidenerFor(input_->dtype, type), window_, raw, stride, SizeOf(input_->dtype),
                plane.bytes, BytesOf(type));
  }
  tile.values = plane.bytes;
  tile.stride = window_.width;
}

const void* TileLoader::LoadWeights(TileType type, bool skip_nan, const Tile& tile) {
  const InputBuffer* dense =
      skip_nan || window_.gathered() || type == TileType::kInt64 ? nullptr : filter_.DenseWeights();
  const int64_t size = dense != nullptr ? SizeOf(dense->dtype) : 0;
  const std::byte* stored = dense != nullptr ? dense->data + window_.offset * size : nullptr;
  if (dense != nullptr && IsStoredAs(dense->dtype, type) && window_.contiguous() &&
      window_.width % kMaxLanes == 0) {
    return stored;
  }
  Plane& plane = weights_[2 * static_cast<size_t>(type) + (skip_nan ? 1 : 0)];
  if (std::exchange(plane.ready, true)) return plane.bytes;
  if (dense != nullptr) {
    ConvertRows(WidenerFor(dense->dtype, type), window_, stored, window_.stride, size, plane.bytes,
                BytesOf(type));
    return plane.bytes;
  }
  const auto fill = [&]<class T>(T* weights) {
    if (skip_nan) {
      ConvertRows(NaNWeigherFor(type), window_, tile.values, tile.stride, sizeof(T), plane.bytes,
                  sizeof(T));
    } else {
      std::fill_n(weights, window_.elements(), 1);
    }
    if (filter_.present()) filter_.Apply(window_, weights);
    return plane.bytes;
  };
  if (type == TileType::kFloat) return fill(reinterpret_cast<float*>(plane.bytes));
  if (type == TileType::kDouble) return fill(reinterpret_cast<double*>(plane.bytes));
  return fill(reinterpret_cast<int64_t*>(plane.bytes));
}

const double* TileLoader::LoadResiduals() {
  if (!std::exchange(residuals_.ready, true)) {
    const auto [raw, stride] = Raw();
    ConvertRows(input_->dtype == DType::kInt64 ? &Residuals<int64_t> : &Residuals<uint64_t>,
                window_, raw, stride, 8, residuals_.bytes, 8);
  }
  return reinterpret_cast<const double*>(residuals_.bytes);
}

}  // namespace tdreduce::cpu
