#include "engine/placement/rates.h"

#include <algorithm>

namespace tdreduce {
namespace {

// About the least that the CPU engine gives a thread of its own.
constexpr double kLeastWorkPerThread = 1 << 16;

double SecondsAt(const ByKind& rates, const ByKind& work) {
  double seconds = 0;
  for (const WorkKind kind : kWorkKinds) seconds += work.*kind / rates.*kind;
  return seconds;
}

}  // namespace

double BusyThreads(const Demand& demand, int threads) {
  return std::max(1.0, std::min<double>(demand.total_work() / kLeastWorkPerThread, threads));
}

double CpuSeconds(const Demand& demand, const Rates& rates, int threads) {
  return SecondsAt(rates.cpu_thread, demand.work) / BusyThreads(demand, threads);
}

// The core runs one batch after another, so copies and kernels are taken not to overlap.
double GpuSeconds(const Demand& demand, const Rates& rates) {
  const double bytes =
      static_cast<double>(demand.input_bytes) + static_cast<double>(demand.output_bytes);
  return rates.gpu_latency_seconds + bytes / rates.link_bytes_per_second +
         SecondsAt(rates.gpu, demand.work);
}

}  // namespace tdreduce
