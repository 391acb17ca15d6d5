#pragma once

#include "absl/status/status.h"
#include "engine/stats/wide/covariance_state.h"
#include "engine/stats/wide/wide_statistic.h"
#include "engine/tensor/layout.h"

namespace tdreduce {

// The means of some variables and the products of their deviations: cov and corrcoef.
class Covariance final : public WideStatistic {
 public:
  // Whether the last dim is kept, and so holds the variables. If not, the leaf must be a vector or
  // a scalar, which is one variable.
  static bool KeepsLastDim(const Shape& shape, DimSet reduced) {
    return !shape.empty() && !HasDim(reduced, shape.size() - 1);
  }
  // Refuses a leaf that has no variables along its last dim, or too many.
  static absl::Status CheckLeaf(Op op, const Shape& shape, DimSet reduced);

  Covariance(const Reduction& reduction, DType input, const Shape& shape, DimSet reduced);

  std::string Describe() const override;
  bool SharesState(const WideStatistic& other) const override { return traits() == other.traits(); }
  void Merge(std::byte* state, const std::byte* other, const WideStatistic& origin,
             Relocation relocate) const override;
  Shape ResultShape(const Reduction& reduction) const override;
  void Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                std::byte* results) const override;
  std::vector<WideField> Fields() const override;
  bool IsPlausible(const std::byte* state, const StateOrigin& origin) const override;
};

}  // namespace tdreduce
