#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "engine/core/call.h"
#include "engine/support/status.h"

namespace tdreduce::testing {

// One call by the path that a server's calls take: through the core and an engine, with its results
// in the engine's pool.
class EngineCall final : public core::Host {
 public:
  EngineCall(Engine& engine, Device device, const core::Tiling& tiling = {})
      : context_{engine, *this, cancellation_, int64_t{8} << 30, device, false, tiling} {}

  // If there is a source, the request's tensors are resident on the engine's GPU.
  absl::Status Run(core::Request request, core::Source* source = nullptr,
                   core::Sink* sink = nullptr) {
    if (source != nullptr) context_.gpu = &context_.engine;
    TDREDUCE_ASSIGN_OR_RETURN(outcome_, core::Compute(std::move(request), source, sink, context_));
    return absl::OkStatus();
  }
  // Any thread may call this while Run is under way.
  void Cancel() { cancellation_.Cancel(); }

  const core::Outcome& outcome() const { return outcome_; }
  const Report& report() const { return context_.report; }

 private:
  absl::Status Reserve(int64_t /*bytes*/, Lifetime /*lifetime*/) override {
    return absl::OkStatus();
  }
  void Release(int64_t /*bytes*/) override {}
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime /*lifetime*/) override {
    TDREDUCE_ASSIGN_OR_RETURN(blocks_.emplace_back(), context_.engine.pool().Allocate(bytes));
    return blocks_.back().data();
  }
  absl::Status Admit(const core::Estimate& /*estimate*/) override { return absl::OkStatus(); }
  absl::Status BeforeRun(double /*work*/) override { return absl::OkStatus(); }

  Cancellation cancellation_;
  core::Context context_;
  std::vector<HostPool::Buffer> blocks_;
  core::Outcome outcome_;
};

}  // namespace tdreduce::testing
