#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/context.h"
#include "engine/local/runtime.h"

namespace tdreduce::local {

// The memory of one call, within its runtime's limit. It never waits: what does not fit is refused.
class CallMemory final : public core::Host {
 public:
  // BeforeRun calls `before_run`, whose error ends the call.
  CallMemory(std::shared_ptr<Runtime> runtime, std::function<absl::Status()> before_run)
      : runtime_(std::move(runtime)), before_run_(std::move(before_run)) {}

  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override;
  void Release(int64_t bytes) override { call_.bytes -= bytes; }
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override;
  absl::Status Admit(const core::Estimate& estimate) override;
  absl::Status BeforeRun(double /*work*/) override { return before_run_(); }

  // Frees what was held for Lifetime::kPiece.
  void EndPiece() { piece_ = {}; }
  // Hands over the blocks that were allocated for Lifetime::kCall.
  std::shared_ptr<const void> TakeBlocks();

 private:
  struct Holding {
    int64_t bytes = 0;
    std::vector<HostPool::Buffer> blocks;
  };

  Holding& HoldingFor(Lifetime lifetime) { return lifetime == Lifetime::kPiece ? piece_ : call_; }
  int64_t held_bytes() const { return piece_.bytes + call_.bytes; }
  absl::Status CheckFits(int64_t more_bytes) const;

  const std::shared_ptr<Runtime> runtime_;
  const std::function<absl::Status()> before_run_;
  Holding piece_;
  Holding call_;
};

}  // namespace tdreduce::local
