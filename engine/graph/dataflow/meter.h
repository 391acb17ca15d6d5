#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "engine/graph/dataflow/dataflow.h"
#include "engine/support/reserve.h"

namespace tdreduce::graph {

// Charges a plan's memory to a budget as it grows, since nodes times leaves can make a small
// request into a huge plan.
class Meter {
 public:
  Meter(const Dataflow& flow, const Reserve& reserve) : flow_(flow), reserve_(reserve) {}

  // Adds these bytes, and whatever the dataflow has gained.
  absl::Status Charge(int64_t bytes = 0) {
    charged_ += bytes;
    const int64_t shortfall = charged_ + flow_.bytes() - reserved_;
    if (shortfall <= 0 || !reserve_) return absl::OkStatus();
    reserved_ += shortfall + kHeadroom;
    return reserve_(shortfall + kHeadroom);
  }

 private:
  // Reserved ahead, so that most charges need not call the budget.
  static constexpr int64_t kHeadroom = 128 << 10;

  const Dataflow& flow_;
  const Reserve& reserve_;
  int64_t charged_ = 0;
  int64_t reserved_ = 0;
};

}  // namespace tdreduce::graph
