#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/python/native/gil.h"
#include "client/python/native/gpu_array.h"
#include "engine/core/source.h"
#include "engine/formats/tensor_reader.h"

// The tensors of a request. _native.pyi says how Python spells a value.
namespace tdreduce::python {

// Keeps the caller's arrays alive for a call, and gives the boxes of those that the engine cannot
// read as they lie. Adding to it and destroying it need the GIL.
class Arrays final : public core::Source {
 public:
  // Whether the engine may read elements where they lie. Not so for an index or weights: it checks
  // those once and then trusts them, and another thread might change them in between.
  enum class Access : uint8_t { kInPlace, kByCopy };

  // `read_box(elements, start, shape)` gives a box of elements that are of no kind known here.
  // With `is_lazy` it is not called before the engine asks.
  explicit Arrays(nb::handle read_box = {}, bool is_lazy = false)
      : read_box_(read_box), is_lazy_(is_lazy) {}

  // Values must be added in the order in which a Source numbers their tensors.
  Value Add(nb::handle value, Access access);
  Tensor AddTensor(nb::handle tensor, Access access);

  // Null if all tensors came without elements.
  core::Source* source() { return has_elements_ ? this : nullptr; }

  // Whether the memory of `tensor` may hold any of the elements.
  bool Overlaps(const Tensor& tensor) const;

  absl::Status Announce(std::span<const core::TensorBox> /*boxes*/) override {
    return absl::OkStatus();
  }
  absl::Status Read(const core::TensorBox& box, std::byte* elements) override;
  std::optional<int> gpu() const override { return gpu_; }
  const DeviceView* Resident(int64_t tensor) const override;

 private:
  using Array = nb::ndarray<nb::ro, nb::device::cpu>;

  // Without an array or a file, it is read by Python.
  struct Leaf {
    DType dtype;
    nb::object elements;
    Array array;
    formats::TensorReader* file = nullptr;
    std::unique_ptr<GpuArray> resident;
  };

  void AddResident(Leaf& leaf, const Tensor& tensor);
  void CopyIfSmall(const Leaf& leaf, Tensor& tensor);
  void ReadByPython(const Leaf& leaf, const Box& box, std::byte* elements) const;

  nb::handle read_box_;
  bool is_lazy_;
  bool has_elements_ = false;
  std::optional<int> gpu_;
  std::vector<Leaf> leaves_;
  std::vector<std::vector<std::byte>> copies_;
  int64_t copied_bytes_ = 0;
};

}  // namespace tdreduce::python
