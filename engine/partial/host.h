#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce {

// How long memory is needed: for the piece in hand, or as long as the accumulator and its answers.
enum class Lifetime : uint8_t { kPiece, kCall };

// Lends an accumulator memory and a backend. Its errors end the work.
class AccumulatorHost {
 public:
  virtual ~AccumulatorHost() = default;

  // If false, only shapes are wanted: no element is read, no state is kept, and Run returns null.
  virtual bool with_elements() const = 0;
  virtual const Cancellation& cancellation() const = 0;

  // For memory that the accumulator takes from the heap.
  virtual absl::Status Reserve(int64_t bytes, Lifetime lifetime) = 0;
  // A block aligned to 64 bytes.
  virtual absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) = 0;
  // Returns the output block, which lives for the piece.
  virtual absl::StatusOr<const std::byte*> Run(const Program& program) = 0;
};

}  // namespace tdreduce
