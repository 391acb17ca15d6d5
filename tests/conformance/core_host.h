#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/core/accumulation.h"
#include "engine/core/merge.h"
#include "engine/partial/stream_accumulator.h"
#include "engine/plan/program_builder.h"
#include "engine/support/status.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/arrays.h"

// Whole calls, streams and merges on the backend under test.
namespace tdreduce::testing {

// Lets an Engine, which owns its backends, use one that the test keeps.
class BorrowedBackend final : public Backend {
 public:
  explicit BorrowedBackend(Backend& backend) : backend_(backend) {}

  DeviceInfo Describe() const override { return backend_.Describe(); }
  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) override {
    return backend_.Prepare(program);
  }

 private:
  Backend& backend_;
};

// The leaves of all results, in order.
inline std::vector<Array> LeavesOf(const core::Outcome& outcome) {
  std::vector<Array> leaves;
  for (const Result& result : outcome.results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) { leaves.emplace_back(leaf); });
  }
  return leaves;
}

// Runs calls through the core on one backend. It grants all memory, poisons what it allocates, and
// counts the runs and the bytes that are reserved for the length of a call.
class CoreHost final : public core::Host {
 public:
  explicit CoreHost(Backend& backend, const core::Tiling& tiling = {})
      : engine_({.max_idle_pool_bytes = 0}, std::make_unique<BorrowedBackend>(backend), nullptr),
        context_{engine_, *this, cancellation_, int64_t{1} << 30, Device::kCpu, false, tiling} {}

  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override {
    if (lifetime == Lifetime::kCall) held_bytes += bytes;
    peak_bytes = std::max(peak_bytes, held_bytes);
    return absl::OkStatus();
  }
  void Release(int64_t bytes) override { held_bytes -= bytes; }
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime) override {
    blocks_.push_back(engine_.pool().Allocate(bytes).value());
    return static_cast<std::byte*>(std::memset(blocks_.back().data(), 0xA5, bytes));
  }
  absl::Status Admit(const core::Estimate&) override { return absl::OkStatus(); }
  absl::Status BeforeRun(double) override {
    ++runs;
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Array>> Results(const core::ReduceRequest& request) {
    TDREDUCE_ASSIGN_OR_RETURN(const core::Outcome outcome,
                              core::Compute(request, nullptr, nullptr, context_));
    return LeavesOf(outcome);
  }

  StreamAccumulator Stream(const std::vector<Reduction>& reductions, int64_t batch_bytes) {
    return StreamAccumulator::Make(reductions, batch_bytes, accumulation_).value();
  }
  std::vector<Array> Results(StreamAccumulator& stream) {
    return LeavesOf(accumulation_.AnswerWithResults(*stream.Finish().value(), nullptr).value());
  }

  Partial PartialOf(const Value& input, const std::vector<Reduction>& reductions,
                    const Weighting& weighting = {}, std::optional<Segments> segments = {}) {
    const core::ReduceRequest request{input, weighting, std::move(segments), reductions, true};
    return *core::Compute(request, nullptr, nullptr, context_).value().partial;
  }
  core::Outcome Merge(std::span<const Partial> partials, int64_t dim, bool return_partial) {
    core::Merger merger(dim, {}, return_partial, context_);
    for (const Partial& partial : partials) EXPECT_EQ(merger.Add(partial), absl::OkStatus());
    return merger.Finish(nullptr).value();
  }
  std::vector<Array> Results(std::span<const Partial> partials) {
    return LeavesOf(Merge(partials, 0, /*return_partial=*/false));
  }

  int runs = 0;
  int64_t held_bytes = 0;
  int64_t peak_bytes = 0;

 private:
  Engine engine_;
  Cancellation cancellation_;
  core::Context context_;
  core::Accumulation accumulation_{context_, /*with_elements=*/true};
  std::vector<HostPool::Buffer> blocks_;
};

// A copy of the range [begin, end) along `dim`.
inline Array Slice(const Array& array, int64_t dim, int64_t begin, int64_t end) {
  const int64_t inner = OuterAndInner(array.shape(), dim).second;
  Shape shape = array.shape();
  shape[dim] = end - begin;
  return {array.dtype(), shape, [&](int64_t i) {
            const int64_t span = shape[dim] * inner;
            return array[(i / span * array.shape()[dim] + begin) * inner + i % span];
          }};
}

}  // namespace tdreduce::testing
