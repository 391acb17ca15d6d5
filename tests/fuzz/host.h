#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "engine/core/context.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/support/status.h"
#include "server/admission/call_host.h"
#include "tests/fuzz/blocks.h"
#include "tests/fuzz/fuzzer.h"

namespace tdreduce::fuzz {

// Keeps a call small and short, and frees memory as early as a server may, so that ASan sees any
// use after that.
class Host final : public server::CallHost {
 public:
  static constexpr int64_t kMaxMemoryBytes = 32 << 20;

  static Engine& engine() {
    static Engine engine({.max_idle_pool_bytes = 0}, MakeCpuBackend(1), nullptr);
    return engine;
  }
  const Cancellation& cancellation() const { return cancellation_; }
  core::Context MakeContext(const core::Tiling& tiling, bool validate_only) {
    return {engine(), *this, cancellation_, kMaxMemoryBytes, Device::kCpu, validate_only, tiling};
  }

  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override {
    TDREDUCE_REQUIRE(bytes >= 0);
    if (bytes > kMaxMemoryBytes - held_bytes()) return TooLarge("over the budget");
    (lifetime == Lifetime::kPiece ? piece_bytes_ : call_bytes_) += bytes;
    return absl::OkStatus();
  }
  void Release(int64_t bytes) override {
    TDREDUCE_REQUIRE(bytes >= 0 && bytes <= call_bytes_);
    call_bytes_ -= bytes;
  }
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override {
    TDREDUCE_RETURN_IF_ERROR(Reserve(bytes, lifetime));
    return (lifetime == Lifetime::kPiece ? piece_ : call_).Allocate(bytes);
  }
  absl::Status Admit(const core::Estimate& estimate) override {
    TDREDUCE_REQUIRE(estimate.memory_bytes >= 0 && estimate.work >= 0);
    const bool fits = estimate.memory_bytes <= kMaxMemoryBytes && estimate.work <= 4 << 20;
    return fits ? absl::OkStatus() : TooLarge("over the budget");
  }
  absl::Status BeforeRun(double /*work*/) override {
    return ++runs_ <= 100 ? absl::OkStatus() : TooLarge("too many programs");
  }

  int64_t held_bytes() const override { return piece_bytes_ + call_bytes_; }
  void EndPiece() override {
    piece_ = Blocks();
    piece_bytes_ = 0;
  }
  void KeepPiece() override {
    kept_.push_back(std::exchange(piece_, {}));
    call_bytes_ += std::exchange(piece_bytes_, 0);
  }

 private:
  const Cancellation cancellation_;
  int64_t piece_bytes_ = 0;
  int64_t call_bytes_ = 0;
  int runs_ = 0;
  Blocks piece_;
  Blocks call_;
  std::vector<Blocks> kept_;
};

}  // namespace tdreduce::fuzz
