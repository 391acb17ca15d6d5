#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/plan/program.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// How long memory is needed: for the piece in hand, or as long as the accumulator and its answers.
enum class Lifetime : uint8_t { kPiece, kCall };

// Memory that is given back with its last owner, who must not outlive the host.
using SharedBlock = std::shared_ptr<std::byte>;

// Some elements of one output of a program: element e belongs at `offset + OffsetOf(runs, e)`.
struct OutputPart {
  int32_t output = 0;
  int64_t offset = 0;
  Runs runs;
  const std::byte* elements = nullptr;  // They are gone once the writer returns.

  int64_t count() const {
    int64_t product = 1;
    for (const Run& run : runs) product *= run.size;
    return product;
  }
};
using PartWriter = absl::FunctionRef<absl::Status(const OutputPart&)>;

struct TensorCopy {
  Tensor from;  // It has elements, which may be lazy.
  std::byte* to = nullptr;
};

// The size of the programs for one piece, at most.
struct PieceLoad {
  double work = 0;   // Elements times statistics.
  double bytes = 0;  // What a batch holds of their outputs, and of inputs that are not in memory.
  int64_t later_bytes = 0;  // As in core::Estimate.
};

// Lends an accumulator memory and a backend. Its errors end the work.
class AccumulatorHost {
 public:
  virtual ~AccumulatorHost() = default;

  // If false, only shapes are wanted: no element is read, no state is kept, and Run writes nothing.
  virtual bool with_elements() const = 0;
  // Called now and then during long work outside programs, with the cells handled since the last
  // call. An error, such as a cancellation, ends that work.
  virtual absl::Status Yield(int64_t cells) = 0;

  // Called before the elements of each piece are read, with the memory that the accumulator is
  // about to take for it, and what its programs will read and compute.
  virtual absl::Status Admit(int64_t bytes, const PieceLoad& load) = 0;

  // Accounts for memory that the accumulator takes from the heap.
  virtual absl::Status Reserve(int64_t bytes, Lifetime lifetime) = 0;
  // Gives back part of what was reserved for the call.
  virtual void Release(int64_t bytes) = 0;
  // These two give blocks that are aligned to 64 bytes. Allocate's belong to the host and last for
  // the lifetime; Lend's go back with their last owner.
  virtual absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) = 0;
  virtual absl::StatusOr<SharedBlock> Lend(int64_t bytes) = 0;

  virtual absl::Status Copy(std::span<const TensorCopy> copies) = 0;
  // Writes each element of the outputs once. The sinks of one statistic get the same parts, and get
  // each part one after another, in the order of their outputs.
  virtual absl::Status Run(const Program& program, PartWriter write) = 0;
};

}  // namespace tdreduce
