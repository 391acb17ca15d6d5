#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/tensor/box.h"

namespace tdreduce::formats {

// The elements of a tensor, which need not be in memory. One thread at a time may use it.
class TensorReader {
 public:
  TensorReader(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)) {}
  TensorReader(const TensorReader&) = delete;
  virtual ~TensorReader() = default;

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }

  // Writes the elements of a box to `out`, in row-major order. The box must not be empty.
  virtual absl::Status Read(const Box& box, char* out) = 0;
  // The address of those elements, if they lie in memory in that order for as long as the reader
  // exists. Otherwise null.
  virtual const void* Find(const Box& /*box*/) { return nullptr; }

 private:
  const DType dtype_;
  const Shape shape_;
};

// A reader of a tensor in memory, which keeps `owner` alive.
std::shared_ptr<TensorReader> ReaderOf(const Tensor& tensor,
                                       std::shared_ptr<const void> owner = nullptr);

// What keeps the elements of some tensors alive.
using Owners = std::vector<std::shared_ptr<const void>>;

// Memory for `tensor`, which then points at it. No page is touched.
absl::StatusOr<char*> Allocate(Tensor& tensor, Owners& owners);

// The box as a tensor. It is copied only if it has to be.
absl::StatusOr<Tensor> Gather(TensorReader& reader, const Box& box, Owners& owners);

// A Value whose elements are read when they are needed.
struct LazyValue {
  Value layout;                                        // Its tensors have no `data`.
  std::vector<std::shared_ptr<TensorReader>> readers;  // One for each leaf, in order.
};

// Wraps a value that is in memory. Its elements are not copied, and the readers keep `owner` alive.
LazyValue Lazy(const Value& value, const std::shared_ptr<const void>& owner = nullptr);

// Reads all of `value`, which the result may point into.
absl::StatusOr<Value> Load(const LazyValue& value, Owners& owners);

}  // namespace tdreduce::formats
