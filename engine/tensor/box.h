#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/tensor/layout.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

int64_t ElementsOf(const Shape& shape);

// A range on each dim of a tensor.
struct Box {
  Shape start;
  Shape shape;

  static Box Whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
  int64_t elements() const { return ElementsOf(shape); }
};

// Where a box lies in a row-major tensor: in runs of neighbouring elements, all of one length.
class BoxRuns {
 public:
  BoxRuns(const Shape& shape, const Box& box);

  int64_t count() const { return count_; }
  int64_t length() const { return length_; }
  // Any two runs begin a multiple of this apart.
  int64_t stride() const { return stride_; }
  // Where a run begins in the tensor, in elements. It grows with `run`.
  int64_t Offset(int64_t run) const { return first_ + OffsetOf(outer_, run); }

 private:
  Runs outer_;
  int64_t first_ = 0;
  int64_t count_ = 1;
  int64_t length_ = 1;
  int64_t stride_ = 1;
};

// Copies the row-major `elements` of a box to their places in `whole`, which must be writable.
void Paste(const void* elements, const Box& box, const Tensor& whole);

// Cuts `whole` into boxes of at most `tile`, and visits them in row-major order. A dim of size 0
// takes one step, so there is always a box.
absl::Status ForEachTile(const Box& whole, const Shape& tile,
                         absl::FunctionRef<absl::Status(const Box&)> visit);

// The largest tile of at most `elements`, but at least one, grown from the last dim. A shape
// without elements is its own tile.
Shape ChooseTile(const Shape& shape, int64_t elements);

}  // namespace tdreduce
