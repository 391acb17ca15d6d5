#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "engine/cuda/cuda_backend.h"
#include "tests/core/routes.h"
#include "tests/cuda_host/harness/harness.h"

// Runs a request whose tensors lie in the harness's device memory, which a test can reach directly.
namespace tdreduce::testing {

using DeviceBlock = std::unique_ptr<std::byte, cudaError_t (*)(void*)>;

inline DeviceBlock AllocateOnDevice(int64_t bytes) {
  std::byte* data = nullptr;
  cudaMalloc(&data, std::max<int64_t>(bytes, 1));
  return {data, cudaFree};
}

// How a tensor lies: dense on the device, dense but one element past an aligned address, in Fortran
// order, with a stride of -2, or in host memory.
enum class Lying : uint8_t { kDense, kOffset, kTransposed, kBackwards, kOnHost };

class ResidentSource final : public core::Source {
 public:
  // Moves a tensor's elements to the device and clears its `data`, unless it is empty or is to stay
  // on the host. Tensors must come in the request's order.
  void Take(Tensor& tensor, Lying lying) {
    const Tensor& host = tensors_.emplace_back(tensor);
    DeviceView& view = views_.emplace_back();
    if (lying == Lying::kOnHost || host.elements() == 0) return;
    tensor.data = nullptr;
    const int64_t size = SizeOf(host.dtype);
    const int64_t count = host.elements();
    const int64_t room = lying == Lying::kBackwards ? 2 * count : count + 1;
    view.data = blocks_.emplace_back(AllocateOnDevice(room * size)).get();
    if (lying == Lying::kOffset) view.data += size;
    if (lying == Lying::kBackwards) {
      view.data += (room - 1) * size;
      view.strides = {{count, -2}};
    }
    for (int64_t stride = 1; const int64_t length : host.shape) {
      if (lying == Lying::kTransposed && length > 1) view.strides.push_back({length, stride});
      stride *= length;
    }
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(view.data + (view.is_dense() ? i : OffsetOf(view.strides, i)) * size,
                  static_cast<const std::byte*>(host.data) + i * size, size);
    }
  }

  // The same for all tensors of a request, which take turns at the `ways`.
  core::Request Take(core::Request request, const std::vector<Lying>& ways) {
    core::ForEachTensor(request,
                        [&](Tensor& tensor) { Take(tensor, ways[tensors_.size() % ways.size()]); });
    return request;
  }

  std::optional<int> gpu() const override { return ordinal; }
  const DeviceView* Resident(int64_t tensor) const override { return &views_[tensor]; }

  absl::Status Announce(std::span<const core::TensorBox>) override { return absl::OkStatus(); }
  absl::Status Read(const core::TensorBox& box, std::byte* elements) override {
    CheckingSource source;
    source.tensors = {tensors_[box.tensor]};
    source.announced = {{0, box.box}};
    read.push_back(tensors_[box.tensor]);
    return source.Read({0, box.box}, elements);
  }

  int ordinal = 0;
  std::vector<Tensor> read;  // For each box that the core read to the host, its tensor.

 private:
  std::vector<Tensor> tensors_;
  std::deque<DeviceView> views_;
  std::vector<DeviceBlock> blocks_;
};

// Takes results on the device, or on the host after a fallback. Its memory is allocated beforehand,
// so that no injected fault is spent on it.
class ResidentSink final : public core::Sink {
 public:
  absl::Status Begin(std::span<const Result> results) override {
    on_host_.emplace();
    return on_host_->Begin(results);
  }

  absl::Status BeginOnGpu(std::span<const Result> results,
                          std::span<std::byte*> addresses) override {
    addressed_ = std::ssize(addresses);
    int64_t used = 0;
    for (const Result& result : results) {
      ForEachLeaf(result.value, [&](Tensor leaf) {
        if (on_gpu_.size() < addresses.size()) addresses[on_gpu_.size()] = block_.get() + used;
        leaf.data = block_.get() + used;
        used += (leaf.bytes() + 7) / 8 * 8;
        on_gpu_.push_back(std::move(leaf));
      });
    }
    return used <= kBytes ? absl::OkStatus()
                          : absl::OutOfRangeError("the test's sink is too small");
  }

  absl::Status Write(const core::TensorBox& box, const std::byte* elements) override {
    if (on_host_) return on_host_->Write(box, elements);
    if (box.tensor < addressed_) return absl::DataLossError("a resident result came to the host");
    Paste(elements, box.box, on_gpu_[box.tensor]);
    return absl::OkStatus();
  }

  std::vector<Array> arrays() const {
    const std::vector<Tensor>& leaves = on_host_ ? on_host_->leaves : on_gpu_;
    return {leaves.begin(), leaves.end()};
  }

 private:
  static constexpr int64_t kBytes = 1 << 20;

  DeviceBlock block_ = AllocateOnDevice(kBytes);
  int64_t addressed_ = 0;
  std::vector<Tensor> on_gpu_;
  std::optional<CollectingSink> on_host_;
};

// Runs one call on the harness, with its tensors in host memory or on the device.
struct GpuRoute {
  absl::StatusOr<std::vector<Array>> FromHost(const core::Request& request) {
    core::Context context = MakeContext();
    CollectingSink sink;
    TDREDUCE_RETURN_IF_ERROR(core::Compute(request, nullptr, &sink, context).status());
    return std::vector<Array>(sink.leaves.begin(), sink.leaves.end());
  }

  absl::StatusOr<std::vector<Array>> Resident(const core::Request& request,
                                              const std::vector<Lying>& ways) {
    core::Context context = MakeContext();
    context.gpu = &engine;
    ResidentSink sink;
    TDREDUCE_RETURN_IF_ERROR(
        core::Compute(source.Take(request, ways), &source, &sink, context).status());
    return sink.arrays();
  }

  core::Context MakeContext() {
    return {engine, host, cancellation, max_bytes, Device::kCuda, false, tiling};
  }

  Engine& engine;
  core::Tiling tiling;
  int64_t max_bytes = int64_t{1} << 30;
  CountingHost host;
  ResidentSource source;
  Cancellation cancellation = Cancellation();
};

inline std::unique_ptr<Engine> MakeGpuEngine() {
  return std::make_unique<Engine>(EngineOptions{.device = Device::kCuda}, MakeCpuBackend(1),
                                  MakeCudaBackend().value());
}

// Whether the values are identical, signs of zeros included. Any NaN matches any other.
inline ::testing::AssertionResult HaveSameBits(const std::vector<Array>& got,
                                               const std::vector<Array>& want) {
  if (got.size() != want.size()) return ::testing::AssertionFailure() << got.size() << " results";
  for (size_t leaf = 0; leaf < want.size(); ++leaf) {
    for (int64_t i = 0; i < want[leaf].size(); ++i) {
      const Exact a = got[leaf][i];
      const Exact b = want[leaf][i];
      if (std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b)) continue;
      return ::testing::AssertionFailure()
             << "result " << leaf << " at " << i << " is " << a << ", not " << b;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tdreduce::testing
