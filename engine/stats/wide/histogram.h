#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/stats/wide/bins.h"
#include "engine/stats/wide/wide_statistic.h"

namespace tdreduce {

// The state has a word for each bin: an int64 count, or the sum of the weights as a double. One
// more word takes what lies in no bin, so that kernels need not branch. It is never read.
class Histogram final : public WideStatistic {
 public:
  using Made = absl::StatusOr<std::shared_ptr<const WideStatistic>>;

  // Refuses bins, a range and edges that have no meaning for any input.
  static absl::Status CheckOptions(const Reduction& reduction);
  // Whether the range is from -inf to inf, which stands for that of the finite elements.
  static bool SpansFinite(const Reduction& reduction);
  static bool NeedsRange(const Reduction& reduction) {
    return reduction.edges.empty() && (!reduction.range || SpansFinite(reduction));
  }
  static DType EdgeDType(const Reduction& reduction, DType input);

  // If the reduction NeedsRange, the result only has the right size, until Spanning replaces it.
  static Made Make(std::shared_ptr<const Reduction> reduction, DType input, bool weighted);
  // As many equal bins over the range of the data. If `low` is above `high` there was no data, and
  // they span [0, 1].
  Made Spanning(double low, double high) const;

  Histogram(std::shared_ptr<const Reduction> reduction, const Bins& bins, bool weighted);

  const Bins& bins() const { return bins_; }
  bool weighted() const { return weighted_; }

  std::string Describe() const override;
  void Merge(std::byte* state, const std::byte* other, const WideStatistic& origin,
             Relocation relocate) const override;
  Shape ResultShape(const Reduction& reduction) const override;
  void Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                std::byte* results) const override;
  std::vector<WideField> Fields() const override;
  bool IsPlausible(const std::byte* state, const StateOrigin& origin) const override;

 private:
  const std::shared_ptr<const Reduction> reduction_;  // It holds the edges, if they are given.
  const Bins bins_;
  const bool weighted_;
};

}  // namespace tdreduce
