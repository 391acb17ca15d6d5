// cpu::Workers for ThreadSanitizer. Here neighbouring tasks always run on different threads,
// however small the work and however busy the machine, so a race between tasks shows in every run.
#include "engine/cpu/runtime/workers.h"

#include <algorithm>
#include <thread>
#include <vector>

namespace tdreduce::cpu {

Workers::Workers(int threads) : threads_(threads) {}

Workers::~Workers() {}

void Workers::Run(int64_t tasks, int64_t /*elements*/,
                  absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t threads = std::min<int64_t>(threads_, tasks);
  const auto run_share = [&](int64_t first) {
    for (int64_t task = first; task < tasks; task += threads) body(task, task + 1);
  };
  std::vector<std::jthread> helpers;
  for (int64_t first = 1; first < threads; ++first) helpers.emplace_back(run_share, first);
  run_share(0);
}

}  // namespace tdreduce::cpu
