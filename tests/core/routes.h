#pragma once

#include <cstring>
#include <deque>
#include <functional>
#include <vector>

#include "engine/core/call.h"
#include "engine/cpu/cpu_backend.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/arrays.h"
#include "tests/core/host.h"

// Runs a request over memory, or over a source and a sink that hold the core to their contracts.
namespace tdreduce::testing {

// Serves boxes of `tensors`. It refuses one that was not announced next, or lies outside its
// tensor.
class CheckingSource final : public core::Source {
 public:
  absl::Status Announce(std::span<const core::TensorBox> boxes) override {
    announced.insert(announced.end(), boxes.begin(), boxes.end());
    return absl::OkStatus();
  }

  absl::Status Read(const core::TensorBox& wanted, std::byte* elements) override {
    const auto& [number, box] = wanted;
    if (announced.empty() || announced.front().tensor != number ||
        announced.front().box.start != box.start || announced.front().box.shape != box.shape) {
      return absl::InternalError("a box is read out of turn");
    }
    announced.pop_front();
    const Tensor& tensor = tensors.at(number);
    for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      if (box.shape[dim] < 1 || box.start[dim] + box.shape[dim] > tensor.shape[dim]) {
        return absl::InternalError("a box lies outside its tensor");
      }
    }
    const BoxRuns runs(tensor.shape, box);
    const int64_t size = SizeOf(tensor.dtype);
    for (int64_t run = 0; run < runs.count(); ++run) {
      std::memcpy(elements + run * runs.length() * size,
                  static_cast<const std::byte*>(tensor.data) + runs.Offset(run) * size,
                  runs.length() * size);
    }
    elements_read.resize(tensors.size());
    elements_read[number] += box.elements();
    if (after_read) after_read(*this);
    return absl::OkStatus();
  }

  std::vector<Tensor> tensors;
  std::deque<core::TensorBox> announced;
  std::vector<int64_t> elements_read;               // By tensor; empty if none was read.
  std::function<void(CheckingSource&)> after_read;  // Lets a test change the data mid-call.
};

class CollectingSink final : public core::Sink {
 public:
  absl::Status Begin(std::span<const Result> results) override {
    for (const Result& result : results) {
      ForEachLeaf(result.value, [&](Tensor leaf) {
        leaf.data = bytes_.emplace_back(leaf.bytes(), std::byte{0xA5}).data();
        missing += leaf.elements();
        leaves.push_back(std::move(leaf));
      });
    }
    return absl::OkStatus();
  }

  absl::Status Write(const core::TensorBox& box, const std::byte* elements) override {
    Paste(elements, box.box, leaves.at(box.tensor));
    missing -= box.box.elements();
    return absl::OkStatus();
  }

  std::vector<Tensor> leaves;
  int64_t missing = 0;  // Elements of the results that have not been written yet.

 private:
  std::deque<std::vector<std::byte>> bytes_;
};

// Runs one call on the CPU: with its tensors in memory, or read and written box by box. Its host
// and source keep their counts, so each call needs a new Route.
struct Route {
  absl::StatusOr<std::vector<Array>> InMemory(core::Request request) {
    core::Context context = MakeContext();
    TDREDUCE_ASSIGN_OR_RETURN(const core::Outcome outcome,
                              core::Compute(std::move(request), nullptr, nullptr, context));
    std::vector<Array> leaves;
    for (const Result& result : outcome.results) {
      ForEachLeaf(result.value, [&](const Tensor& leaf) { leaves.emplace_back(leaf); });
    }
    return leaves;
  }

  absl::StatusOr<std::vector<Array>> ByBoxes(core::Request request) {
    core::ForEachTensor(request, [&](Tensor& tensor) {
      source.tensors.push_back(tensor);
      tensor.data = nullptr;
    });
    core::Context context = MakeContext();
    CollectingSink sink;
    TDREDUCE_RETURN_IF_ERROR(core::Compute(std::move(request), &source, &sink, context).status());
    EXPECT_EQ(sink.missing, 0);
    EXPECT_TRUE(source.announced.empty());
    return std::vector<Array>(sink.leaves.begin(), sink.leaves.end());
  }

  core::Context MakeContext() {
    static Engine engine({}, MakeCpuBackend(2), nullptr);
    return {engine, host, cancellation, max_memory_bytes, Device::kCpu, false, tiling};
  }

  core::Tiling tiling;
  int64_t max_memory_bytes = int64_t{1} << 30;
  CountingHost host;
  CheckingSource source;
  Cancellation cancellation = Cancellation();
};

}  // namespace tdreduce::testing
