#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/python/native/gil.h"
#include "engine/core/source.h"
#include "engine/formats/tensor_reader.h"

// The tensors of a request. _native.pyi says how Python spells a value.
namespace tdreduce::python {

// Keeps the caller's arrays alive for a call, and gives the boxes of those that the engine cannot
// read as they lie. Only the Source's methods and Overlaps do without the GIL.
class Arrays final : public core::Source {
 public:
  // Whether the engine may read elements where they lie. Not so for an index or weights: it checks
  // those once and then trusts them, and another thread might change them in between.
  enum class Access : uint8_t { kInPlace, kByCopy };

  // `read_box(elements, start, shape)` gives a box of elements that are of no kind known here.
  explicit Arrays(nb::handle read_box = {}) : read_box_(read_box) {}

  // Values must be added in the order in which a Source numbers their tensors.
  Value Add(nb::handle value, Access access);
  Tensor AddTensor(nb::handle tensor, Access access);

  // Whether the memory of `tensor` may hold any of the elements.
  bool Overlaps(const Tensor& tensor) const;

  absl::Status Announce(std::span<const core::TensorBox> /*boxes*/) override {
    return absl::OkStatus();
  }
  absl::Status Read(const core::TensorBox& box, std::byte* elements) override;

 private:
  using Array = nb::ndarray<nb::ro, nb::device::cpu>;

  // Without an array or a file, it is read by Python.
  struct Leaf {
    DType dtype;
    nb::object elements;
    Array array;
    formats::TensorReader* file = nullptr;
  };

  void CopyIfSmall(const Leaf& leaf, Tensor& tensor);
  void ReadByPython(const Leaf& leaf, const Box& box, std::byte* elements) const;

  nb::handle read_box_;
  std::vector<Leaf> leaves_;
  std::vector<std::vector<std::byte>> copies_;
  int64_t copied_bytes_ = 0;
};

}  // namespace tdreduce::python
