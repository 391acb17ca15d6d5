#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "engine/core/call.h"
#include "engine/core/inputs.h"
#include "engine/partial/accumulator.h"
#include "engine/partial/host.h"

namespace tdreduce::core {

// Lends an accumulator the memory of a call, runs its programs in tiles, and answers from its
// states. It must outlive the accumulator.
class Accumulation final : public AccumulatorHost {
 public:
  // Without `with_elements`, shapes are checked and admitted, and nothing is read.
  Accumulation(Context& context, bool with_elements)
      : context_(context), with_elements_(with_elements), no_inputs_(nullptr, context) {}
  Accumulation(const Accumulation&) = delete;
  Accumulation& operator=(const Accumulation&) = delete;

  // Where the lazy tensors of the piece in hand come from. Null once it is done with.
  void SetInputs(Inputs* inputs) { inputs_ = inputs != nullptr ? inputs : &no_inputs_; }

  // These give an Outcome as Compute in call.h does. The accumulator must not be used afterwards.
  absl::StatusOr<Outcome> AnswerWithPartial(Accumulator& accumulator);
  absl::StatusOr<Outcome> AnswerWithResults(Accumulator& accumulator, Sink* sink);

  bool with_elements() const override { return with_elements_; }
  absl::Status Yield(int64_t cells) override;
  absl::Status Admit(int64_t bytes, const PieceLoad& load) override;
  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override;
  void Release(int64_t bytes) override { context_.host.Release(bytes); }
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override;
  absl::StatusOr<SharedBlock> Lend(int64_t bytes) override;
  absl::Status Copy(std::span<const TensorCopy> copies) override;
  absl::Status Run(const Program& program, PartWriter write) override;

 private:
  absl::Status Execute(const Program& program, Device device, PartWriter write);

  Context& context_;
  const bool with_elements_;
  Inputs no_inputs_;
  Inputs* inputs_ = &no_inputs_;
  int64_t unyielded_cells_ = 0;
};

// The bytes of all tensors in a partial's states, capped at 2^62.
int64_t BytesOf(const Partial& partial);

}  // namespace tdreduce::core
