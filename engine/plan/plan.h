#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/program.h"
#include "engine/support/reserve.h"
#include "tdreduce/reduction.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// A fault of a request that only a run can show, in one more output of the program.
struct DeferredCheck {
  // What confirms it, in any element of its output.
  enum Sign : uint8_t {
    kFalse,           // A bool that is false.
    kLightTotal,      // A float64 that IsTooLight.
    kRoundedInteger,  // A float64 that MayBeRoundedInteger.
  };

  absl::Status error;
  Sign sign = kFalse;

  // `error` if one of these elements of the output confirms it.
  absl::Status Verify(const std::byte* elements, int64_t count) const;
};

// The range of some elements, which histograms need for their edges.
struct OpenRange {
  enum Skips : uint8_t { kNothing, kNan, kNonfinite };

  ReduceStep elements;  // All of them as one cell, in a step without statistics.
  Skips skips = kNothing;
  std::vector<size_t> users;  // Those that need it, as indices into Program::wide_reductions.
  std::string location;       // The reduction and the key, for errors.
};

// A request, lowered.
struct Plan {
  Program program;
  // Keys, shapes and dtypes. Their leaves, in order, are `program.outputs`.
  std::vector<Result> results;
  // Each has one more output, after those of the results.
  std::vector<DeferredCheck> deferred_checks;
  // What an input of the program points into, if the planner had to change the caller's index.
  std::shared_ptr<const void> index_copy;
  // The program must not run before core/open_ranges.h has closed these.
  std::vector<OpenRange> open_ranges;

  // The error of the first check that a run has failed. The results then mean nothing.
  absl::Status Verify(const std::byte* output_block) const;

  // Points the leaves of `results` into the block that the program writes.
  void BindResults(const std::byte* output_block);
};

// Each of these validates a request and lowers it, in time and memory that follow the number of
// results, not their size. The only elements read are those of indices, weights and the masks of
// segments, to check them, unless their `data` is null. The plan refers to the arguments' elements
// but not to the arguments. `reserve` is called before any result is laid out, with an upper
// estimate of the memory that the plan and a backend's schedule for it take.
//
// The program's inputs are the leaves of the input, the mask, the weights and the reset, then the
// index, then the leaves of `src` in the order of the input's.

absl::StatusOr<Plan> PlanReduce(const Value& input, std::span<const Reduction> reductions,
                                const Weighting& weighting = {}, const Reserve& reserve = {});

absl::StatusOr<Plan> PlanSegmentReduce(const Value& input, const Segments& segments,
                                       std::span<const Reduction> reductions,
                                       const Weighting& weighting = {},
                                       const Reserve& reserve = {});

absl::StatusOr<Plan> PlanScatterReduce(const Value& input, const Value& src, const Scatter& scatter,
                                       const Reserve& reserve = {});

}  // namespace tdreduce
