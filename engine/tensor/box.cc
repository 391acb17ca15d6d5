#include "engine/tensor/box.h"

#include <algorithm>
#include <cstring>

#include "engine/support/status.h"

namespace tdreduce {

int64_t ElementsOf(const Shape& shape) {
  int64_t product = 1;
  for (const int64_t size : shape) product *= size;
  return product;
}

BoxRuns::BoxRuns(const Shape& shape, const Box& box) {
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0; stride *= shape[dim]) {
    first_ += box.start[dim] * stride;
    if (length_ == stride) {
      length_ *= box.shape[dim];
      stride_ = stride * shape[dim];
    } else if (box.shape[dim] != 1) {
      outer_.insert(outer_.begin(), {box.shape[dim], stride});
      count_ *= box.shape[dim];
    }
  }
  if (length_ == 0) count_ = 0;
}

void Paste(const void* elements, const Box& box, const Tensor& whole) {
  const BoxRuns runs(whole.shape, box);
  const int64_t size = SizeOf(whole.dtype);
  const int64_t bytes = runs.length() * size;
  auto* const to = static_cast<char*>(const_cast<void*>(whole.data));
  for (int64_t run = 0; run < runs.count(); ++run) {
    std::memcpy(to + runs.Offset(run) * size, static_cast<const char*>(elements) + run * bytes,
                bytes);
  }
}

absl::Status ForEachTile(const Box& whole, const Shape& tile,
                         absl::FunctionRef<absl::Status(const Box&)> visit) {
  const auto end = [&](size_t dim) { return whole.start[dim] + whole.shape[dim]; };
  for (Box box = whole;;) {
    for (size_t dim = 0; dim < tile.size(); ++dim) {
      box.shape[dim] = std::min(tile[dim], end(dim) - box.start[dim]);
    }
    TDREDUCE_RETURN_IF_ERROR(visit(box));
    size_t dim = tile.size();
    for (; dim > 0 && (box.start[dim - 1] += tile[dim - 1]) >= end(dim - 1); --dim) {
      box.start[dim - 1] = whole.start[dim - 1];
    }
    if (dim == 0) return absl::OkStatus();
  }
}

Shape ChooseTile(const Shape& shape, int64_t elements) {
  if (std::ranges::count(shape, 0) > 0) return shape;
  Shape tile = shape;
  for (size_t dim = shape.size(); dim-- > 0;) {
    tile[dim] = std::clamp<int64_t>(elements, 1, shape[dim]);
    elements /= tile[dim];
  }
  return tile;
}

}  // namespace tdreduce
