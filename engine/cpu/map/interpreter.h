#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/map/formula_kernel.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/cpu/simd/convert.h"
#include "engine/cpu/simd/tile.h"
#include "engine/cpu/simd/window.h"
#include "engine/plan/program.h"

namespace tdreduce::cpu {

// Runs a formula one instruction at a time over strips of elements, short enough for the registers
// to stay in L1. What is the same along a strip is computed once. An element's bits do not depend
// on the window or the strip. One thread's scratch: it is large.
class Interpreter {
 public:
  // Chooses the kernels, and shares out among them the prefetching of the inputs that are read from
  // end to end. The arguments must outlive the calls of Evaluate.
  //
  // With `prefetched`, one such input is left there for the caller to prefetch, so that memory
  // stays busy while it uses the results.
  void Open(const Stage& stage, const Formula& formula, const InputBuffer** prefetched = nullptr);

  // Writes the elements of a window that is not listed, densely, as doubles or int64s. Up to
  // kMaxLanes more are overwritten.
  void Evaluate(const Window& window, std::byte* results);

 private:
  static constexpr int64_t kMinStrip = 128;
  static constexpr int64_t kMaxStrip = 512;

  // An instruction, and what it is run with.
  struct Step {
    const Instruction* instruction = nullptr;
    InstructionKernel kernel = nullptr;
    Converter narrow = nullptr;  // From a register to the instruction's dtype.
    Converter widen = nullptr;   // And back.
    const InputBuffer* input = nullptr;
    const Runs* walk = nullptr;
    // The kernel prefetches `step_bytes` for each block, of this part of a later strip of
    // `prefetched`.
    const InputBuffer* prefetched = nullptr;
    int64_t part = 0;
    int64_t step_bytes = 0;
  };

  // Elements of the formula: those in `range`, or with `positions` those that it lists in `range`.
  struct Strip {
    Range range;
    const int64_t* positions = nullptr;
    int64_t ahead = 0;  // If not 0, how many elements further on a later strip most likely is.
  };

  void SharePrefetching(std::span<const InputBuffer* const> sequential);
  void EvaluateAll(Strip all, uint64_t* results);
  // These return the value, which they put in `space` unless it is in memory already.
  RegisterValue Execute(const Step& step, const Strip& strip, uint64_t* space);
  RegisterValue Load(const Step& step, const Strip& strip, uint64_t* space);
  void Gather(const Step& step, const int64_t* offsets, int64_t count, uint64_t* space);
  const int64_t* OffsetsAlong(const Runs& walk, const Strip& strip, int64_t* space);

  static Ahead AheadOf(const Step& step, const Strip& strip);

  uint64_t* SpaceOf(int number) { return register_space_ + number * strip_; }
  std::span<const Step> steps() const { return std::span(steps_).first(step_count_); }

  std::array<Step, kMaxInstructions> steps_;
  size_t step_count_ = 0;
  Converter widen_floats_ = nullptr;
  int64_t strip_ = 0;  // The most elements in one.
  std::array<RegisterValue, kMaxInstructions> registers_;
  alignas(64) uint64_t register_space_[kMaxInstructions * kMinStrip];
  alignas(64) std::byte narrow_[kMaxStrip * 8];  // Elements in their own dtype.
  alignas(64) int64_t positions_[kTileElements + kMaxLanes];
};

}  // namespace tdreduce::cpu
