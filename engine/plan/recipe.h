#pragma once

#include "absl/status/statusor.h"
#include "engine/stats/statistic.h"
#include "tdreduce/reduction.h"

namespace tdreduce {

// The dtype that leaves of two dtypes count as when they are reduced together. It is torch's rule,
// except that an integer beside a 16-bit float gives float32, and uint64 beside a signed integer
// float64. It decides the result's dtype only: no element is converted to it.
DType Promote(DType a, DType b);

// Refuses options that do not apply to the op, or have no meaning.
absl::Status CheckOptions(const Reduction& reduction, bool has_weights);

// How one op is computed for one input dtype. Quantiles and softmax use only `skip_nan` of the
// statistic.
struct Recipe {
  Statistic statistic;
  Finish finish;
  DType dtype = DType::kFloat32;  // Of the result.
  bool needs_samples = false;     // The op has no value for an empty set.
  bool weighted = false;
};

absl::StatusOr<Recipe> MakeRecipe(const Reduction& reduction, DType input, bool weighted);

// The result has the input's dtype.
absl::StatusOr<Recipe> MakeScatterRecipe(Op op, DType input, DType src);

}  // namespace tdreduce
