#pragma once

#include "engine/placement/work.h"

namespace tdreduce {

// How fast a machine's devices are. The defaults are rough guesses, for a GPU that could not be
// measured.
struct Rates {
  // Work per second, as Demand counts it: on one CPU thread, and on the whole GPU.
  ByKind cpu_thread = {
      .fold = 4e9, .exponential = 1e9, .scan = 1e9, .segment = 1e9, .select = 2e8, .formula = 2e9};
  ByKind gpu = {.fold = 2e11,
                .exponential = 3e10,
                .scan = 3e10,
                .segment = 1e10,
                .select = 1e10,
                .formula = 1e11};
  // Between the GPU and host memory that is not pinned.
  double link_bytes_per_second = 8e9;
  // What the smallest run takes on the GPU.
  double gpu_latency_seconds = 1e-4;
};

// How many of `threads` the demand keeps busy.
double BusyThreads(const Demand& demand, int threads);

// Estimates for a demand whose inputs and outputs are in host memory.
double CpuSeconds(const Demand& demand, const Rates& rates, int threads);
double GpuSeconds(const Demand& demand, const Rates& rates);

}  // namespace tdreduce
