#pragma once

#include <array>
#include <cstdint>

#include "engine/plan/program.h"

namespace tdreduce {

// A number for each kind of work. Within a kind, elements take about equally long.
struct ByKind {
  double fold = 0;         // Statistics that take no exponential, and the writing of results.
  double exponential = 0;  // softmax and logsumexp.
  double scan = 0;
  double segment = 0;
  double select = 0;
  double formula = 0;
};

using WorkKind = double ByKind::*;
inline constexpr std::array<WorkKind, 6> kWorkKinds = {&ByKind::fold,   &ByKind::exponential,
                                                       &ByKind::scan,   &ByKind::segment,
                                                       &ByKind::select, &ByKind::formula};

// What a program asks of a device. In floating point, since a product of sizes can pass int64's
// range.
struct Demand {
  // About how many elements it reads, computes and writes, each counted once for every statistic or
  // instruction.
  ByKind work;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;

  double total_work() const;
};

Demand DemandOf(const Program& program);

inline double WorkOf(const Program& program) { return DemandOf(program).total_work(); }

}  // namespace tdreduce
