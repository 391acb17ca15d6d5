#pragma once

#include <cstring>
#include <vector>

#include "engine/core/context.h"
#include "engine/support/status.h"

namespace tdreduce::testing {

// A host that grants every request for memory, and counts the bytes. What it allocates is poisoned.
class CountingHost final : public core::Host {
 public:
  absl::Status Reserve(int64_t bytes, Lifetime) override {
    reserved_bytes += bytes;
    return absl::OkStatus();
  }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime) override {
    reserved_bytes += bytes;
    TDREDUCE_ASSIGN_OR_RETURN(blocks_.emplace_back(), pool_.Allocate(bytes));
    std::memset(blocks_.back().data(), 0xA5, bytes);
    return blocks_.back().data();
  }

  void Release(int64_t bytes) override { reserved_bytes -= bytes; }

  absl::Status Admit(const core::Estimate& estimate) override {
    admitted_bytes = reserved_bytes + estimate.memory_bytes;
    return absl::OkStatus();
  }

  absl::Status BeforeRun(double) override { return absl::OkStatus(); }

  int64_t reserved_bytes = 0;
  // What had been reserved when the call was admitted, plus its estimate; -1 before that.
  int64_t admitted_bytes = -1;

 private:
  HostPool pool_{0};
  std::vector<HostPool::Buffer> blocks_;
};

}  // namespace tdreduce::testing
