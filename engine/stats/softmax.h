#pragma once

#include <cmath>

#include "engine/stats/pivoted_sum.h"

namespace tdreduce {

// Turns the elements of one cell into their softmax, given the cell's LogSumExp state.
class Softmax {
 public:
  // As in torch, a cell with a NaN or +inf, or with nothing but -inf, is NaN throughout.
  TDREDUCE_HOST_DEVICE explicit Softmax(const LogSumExp::State& state)
      : pivot_(IsFinite(state.pivot) ? state.pivot : kNaN), total_(state.total) {}

  TDREDUCE_HOST_DEVICE double pivot() const { return pivot_; }
  TDREDUCE_HOST_DEVICE double total() const { return total_.value(); }
  TDREDUCE_HOST_DEVICE double log_total() const {
    return std::log(total_.high) + total_.low / total_.high;
  }

  TDREDUCE_HOST_DEVICE double Of(double x) const { return std::exp(x - pivot_) / total(); }

  // What an element that is left out gives, whatever the rest of its cell holds.
  TDREDUCE_HOST_DEVICE static double LeftOut(bool logarithm) { return logarithm ? -kInfinity : 0; }

 private:
  double pivot_;
  Compensated total_;
};

}  // namespace tdreduce
