#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/core/tiling/tiling.h"
#include "engine/engine.h"
#include "engine/partial/host.h"
#include "engine/support/cancellation.h"
#include "tdreduce/reduction.h"

// What the core needs from whoever calls it.
namespace tdreduce::core {

// What a call will take, from its shapes alone.
struct Estimate {
  std::span<const Result> results;  // Without elements. Empty for a partial result.
  int64_t memory_bytes = 0;         // All that it has yet to reserve and allocate.
  double work = 0;                  // As WorkOf counts it.
  int64_t later_bytes = 0;          // What a stream will take besides, if more such chunks come.
};

// Keeps a call's budget. Any method may block, and its error ends the call.
class Host {
 public:
  virtual ~Host() = default;

  // For memory that the core takes from the heap or from the engine's pool.
  virtual absl::Status Reserve(int64_t bytes, Lifetime lifetime) = 0;
  // Gives back part of what was reserved for the call.
  virtual void Release(int64_t bytes) = 0;
  // A block aligned to 64 bytes.
  virtual absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) = 0;
  // Comes after planning and before any element is read, but for an index that decides a shape.
  // With `validate_only` the memory and the work are 0. A stream or a merge comes here for each
  // piece, and once more for its results.
  virtual absl::Status Admit(const Estimate& estimate) = 0;
  // Comes before each program that a backend runs. A large call runs many short ones.
  virtual absl::Status BeforeRun(double work) = 0;
};

// One call's surroundings, and its account of the programs that it has run.
struct Context {
  Engine& engine;
  Host& host;
  const Cancellation& cancellation;
  int64_t max_memory_bytes = 0;  // For the whole call.
  Device device = Device::kAuto;
  bool validate_only = false;
  Tiling tiling;

  int64_t input_bytes = 0;             // Of the call's tensors, each counted once.
  Report report;                       // The device is the GPU if any program ran there.
  std::optional<Placement> placement;  // Once it is chosen, every program of the call follows it.
  // If set, the engine of the GPU that holds the source's resident tensors. It runs all programs.
  Engine* gpu = nullptr;
};

}  // namespace tdreduce::core
