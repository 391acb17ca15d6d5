#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/telemetry/call_record.h"

namespace tdreduce::server {

// The state of the server at the moment of a scrape.
struct Gauges {
  int64_t queued_calls = 0;
  int64_t admitted_calls = 0;
  int64_t upload_bytes = 0;
  int64_t work_bytes = 0;
  int64_t idle_pool_bytes = 0;
  int64_t staging_bytes = 0;
  int64_t memory_limit_bytes = 0;
  bool gpu_present = false;
  bool gpu_healthy = false;
};

// Why a call ended without a status of the server's own.
enum class Reset : uint8_t {
  kMemoryQuota,   // gRPC's buffers were full.
  kUnreadReply,   // The peer took neither the reply nor the error.
  kBrokenUpload,  // gRPC refused a request of undeclared size, or its sender left.
};

// The status code as gRPC's Go packages spell it, which is what dashboards expect.
const char* CodeName(absl::StatusCode code);

// The Prometheus series. Each exists from the start, at zero, and no label holds a caller's text.
// Thread-safe.
class Metrics {
 public:
  struct MethodLabels {
    std::string name;
    std::string type;
  };

  Metrics(const std::string& service, const std::vector<MethodLabels>& methods,
          std::function<Gauges()> read_gauges);
  ~Metrics();

  // All series, in Prometheus's text format.
  std::string Page() const;

  void CallStarted(const std::string& method);
  void CallEnded(const std::string& method, const absl::Status& status, double seconds,
                 const CallRecord& record);
  void CallReset(Reset reason);

 private:
  class Series;

  std::unique_ptr<Series> series_;
};

}  // namespace tdreduce::server
