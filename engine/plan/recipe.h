#pragma once

#include <bitset>
#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/stats/families.h"
#include "engine/support/status.h"
#include "tdreduce/reduction.h"

namespace tdreduce {

// The dtype that leaves count as when they are reduced together. It is torch's rule, except that an
// integer beside a 16-bit float gives float32, and uint64 beside a signed integer float64. It
// decides the result's dtype only: no element is converted to it.
class Promotion {
 public:
  void Add(DType dtype) { seen_.set(static_cast<size_t>(dtype)); }
  DType result() const;  // After at least one Add, and the same in any order.

 private:
  std::bitset<kAllDTypes.size() + 1> seen_;
};

// Whether an integer dtype has the value, or a float dtype rounds it without overflow.
bool CanHold(DType dtype, double value);

// Refuses options that do not apply to the op, or have no meaning.
absl::Status CheckOptions(const Reduction& reduction, bool has_weights);

// Whether a result of this dtype is an error where no element is left: the op's own value there is
// NaN or -1, which the dtype lacks, and no fill_value takes its place.
bool NeedsFill(const Reduction& reduction, DType result);
inline absl::Status MissingFillError(DType result) {
  return Invalid("no element is left for part of the result, and ", DTypeName(result),
                 " has no value that says so; set fill_value");
}

// Leaves with no integer dtype in common are compared as float64. That can tie or swap 64-bit
// integers, and so give the position of the wrong one, but only if the extremum is this large.
constexpr bool MayBeRoundedInteger(double extremum) {
  return (extremum >= 0x1p53 && extremum <= 0x1p64) || (extremum <= -0x1p53 && extremum >= -0x1p63);
}
constexpr bool RanksRounded(const Statistic& statistic, DType leaf) {
  return statistic.family == Family::kExtremum && statistic.positioned &&
         statistic.term != Term::kPosition && !IsFloat(leaf) && SizeOf(leaf) == 8;
}
absl::Status RoundedPositionError();

// How one op is computed for one input dtype. Quantiles, softmax and wide states use only
// `skip_nan` of the statistic.
struct Recipe {
  Statistic statistic;
  Finish finish;
  DType dtype = DType::kFloat32;  // Of the result.
  bool needs_samples = false;     // The op has no value for an empty set.
  bool needs_fill = false;        // As NeedsFill says.
  bool weighted = false;
  bool rescales_weights = false;  // For these two, see RescalesWeights and NeedsWholeWeights.
  bool needs_whole_weights = false;
  bool counts = false;  // The result is a count or a position.

  // Refuses a dtype in which a count or position among so many samples could be wrong.
  absl::Status CheckRange(int64_t samples) const;
};

absl::StatusOr<Recipe> MakeRecipe(const Reduction& reduction, DType input, bool weighted);

// The recipe for scattering `src` into `input`. The result has the input's dtype.
absl::StatusOr<Recipe> MakeScatterRecipe(Op op, DType input, DType src);

}  // namespace tdreduce
