#pragma once

#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/python/native/gil.h"
#include "client/python/native/gpu_array.h"
#include "engine/core/source.h"
#include "engine/support/thread_pool.h"

// The tensors that go to Python. _native.pyi says how it spells a value.
namespace tdreduce::python {

// `elements_of` is given the tensors in their order.
nb::object ValueToPython(const Value& value,
                         absl::FunctionRef<nb::object(const Tensor&)> elements_of);

// Memory that Python will own. It is aligned to 64 bytes, or JAX would copy it.
class Block {
 public:
  Block() = default;
  static absl::StatusOr<Block> For(const Tensor& tensor);

  void* data() const { return memory_.get(); }
  // Comes before a write to a large block. Each thread has the system clear other pages for it;
  // threads that met on a fresh page would each clear it.
  void TouchUpTo(int64_t end, ThreadPool& threads);
  // An object with the buffer protocol, which takes over the memory.
  nb::object ToBuffer(int64_t bytes) &&;

 private:
  std::unique_ptr<void, decltype(&std::free)> memory_{nullptr, &std::free};
  int64_t size_ = 0;
  int64_t touched_ = 0;  // Nothing beyond has been written.
};

// Gives each tensor memory of its own, so that a result that is kept holds no other.
class ResultSink final : public core::Sink {
 public:
  // The results go to `out` instead, if its values have their keys, shapes and dtypes and lie
  // row-major. `owner` keeps that memory alive.
  explicit ResultSink(std::vector<Value> out = {}, nb::handle owner = {})
      : out_(std::move(out)), owner_(owner) {}

  // `allocate` is as in _native.pyi. Without it, results from a GPU come to the host.
  void AllocateOnGpuWith(nb::handle allocate) { allocate_ = allocate; }

  absl::Status Begin(std::span<const Result> results) override;
  absl::Status BeginOnGpu(std::span<const Result> results,
                          std::span<std::byte*> addresses) override;
  absl::Status Write(const core::TensorBox& box, const std::byte* elements) override;

  // A dict by name. It takes the sink's next tensors, and needs the GIL.
  nb::dict Take(std::span<const Result> results);

 private:
  struct OnGpu {
    nb::object result;
    std::unique_ptr<GpuArray> array;  // Null if the tensor is on the host after all.
  };

  void AllocateOnGpu(std::span<std::byte*> addresses);
  absl::Status AllocateOnHost();

  nb::handle allocate_;
  std::vector<OnGpu> on_gpu_;  // Empty, or one for each tensor.
  std::vector<Value> out_;
  nb::handle owner_;
  std::vector<Tensor> tensors_;
  std::vector<Block> blocks_;  // Empty if the tensors are those of `out_`.
  size_t taken_ = 0;
};

}  // namespace tdreduce::python
