#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/engine.h"
#include "tdreduce/reduction.h"

namespace tdreduce::server {

// What happened in one call: the source of the reply's Metrics, Prometheus's series and the log.
struct CallRecord {
  int64_t messages_received = 0;
  int64_t messages_sent = 0;
  double queue_seconds = 0;
  double upload_seconds = 0;
  double decode_seconds = 0;
  double encode_seconds = 0;
  // Of files under the data root.
  double read_seconds = 0;
  int64_t read_bytes = 0;

  // These are set only if the engine ran to the end.
  std::optional<Report> report;
  std::vector<Op> ops;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
};

class Stopwatch {
 public:
  // The seconds since the previous lap, or since construction.
  double Lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(start_, now)).count();
  }

  // Leaves out of the current lap a wait that is already counted under another phase.
  void Skip(double seconds) {
    start_ += std::chrono::duration_cast<std::chrono::steady_clock::duration>(
        std::chrono::duration<double>(seconds));
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tdreduce::server
