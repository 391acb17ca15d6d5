#pragma once

#include <span>

#include "absl/status/status.h"
#include "engine/stats/wide/ranking.h"
#include "engine/stats/wide/wide_statistic.h"

namespace tdreduce {

// The k best samples with their positions, as ranking.h lays them out.
class TopK final : public WideStatistic {
 public:
  static absl::Status CheckOptions(const Reduction& reduction);

  TopK(const Reduction& reduction, DType input);

  int64_t k() const { return k_; }
  const Ranking& ranking() const { return ranking_; }

  static int64_t& CountOf(std::byte* state) { return *reinterpret_cast<int64_t*>(state); }
  static RankedSample* SamplesOf(std::byte* state) {
    return reinterpret_cast<RankedSample*>(state + sizeof(int64_t));
  }

  std::string Describe() const override;
  bool SharesState(const WideStatistic& other) const override;
  void Merge(std::byte* state, const std::byte* other, const WideStatistic& origin,
             Relocation relocate) const override;
  Shape ResultShape(const Reduction& /*reduction*/) const override { return {k_}; }
  void Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                std::byte* results) const override;
  bool IsComplete(const std::byte* state) const override;
  std::vector<WideField> Fields() const override;
  bool IsPlausible(const std::byte* state, const StateOrigin& origin) const override;

 private:
  void MergeSorted(std::byte* state, std::span<const RankedSample> theirs,
                   Relocation relocate) const;

  const int64_t k_;
  const Ranking ranking_;
};

}  // namespace tdreduce
