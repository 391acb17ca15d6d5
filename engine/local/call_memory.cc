#include "engine/local/call_memory.h"

#include "engine/core/batch_runner.h"
#include "engine/core/refusals.h"
#include "engine/support/status.h"

namespace tdreduce::local {

absl::Status CallMemory::CheckFits(int64_t more_bytes) const {
  return core::CheckMemory(held_bytes(), more_bytes, runtime_->max_memory_bytes());
}

absl::Status CallMemory::Reserve(int64_t bytes, Lifetime lifetime) {
  TDREDUCE_RETURN_IF_ERROR(CheckFits(bytes));
  HoldingFor(lifetime).bytes += bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> CallMemory::Allocate(int64_t bytes, Lifetime lifetime) {
  TDREDUCE_RETURN_IF_ERROR(CheckFits(bytes));  // First, or PoolCost(bytes) could overflow.
  TDREDUCE_RETURN_IF_ERROR(Reserve(core::PoolCost(bytes), lifetime));
  TDREDUCE_ASSIGN_OR_RETURN(HostPool::Buffer block, runtime_->engine().pool().Allocate(bytes));
  return HoldingFor(lifetime).blocks.emplace_back(std::move(block)).data();
}

absl::Status CallMemory::Admit(const core::Estimate& estimate) {
  return core::CheckEstimate(held_bytes(), estimate, runtime_->max_memory_bytes());
}

std::shared_ptr<const void> CallMemory::TakeBlocks() {
  struct Blocks {
    std::shared_ptr<Runtime> runtime;  // Its pool must outlive them.
    std::vector<HostPool::Buffer> blocks;
  };
  return std::make_shared<Blocks>(Blocks{runtime_, std::exchange(call_.blocks, {})});
}

}  // namespace tdreduce::local
