#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tdreduce/device.h"
#include "tdreduce/reduction.h"
#include "tdreduce/tensor.h"
#include "tdreduce/views.h"

// Callers write tdreduce::Client. The inline namespace keeps these symbols apart from the engine's
// when one program links both.
namespace tdreduce {
inline namespace sdk {

struct TlsOptions {
  std::string ca_pem;    // Empty trusts the system's authorities.
  std::string cert_pem;  // With `key_pem`, for servers that ask who the client is.
  std::string key_pem;
};

struct ClientOptions {
  // For a whole call, retries included.
  absl::Duration timeout = absl::InfiniteDuration();
  // Further attempts after the server was unreachable or overloaded, or cancelled the call.
  int retries = 4;
  // Without it the connection, and the token, are plain text.
  std::optional<TlsOptions> tls;
  std::string token;
};

// The types below mirror proto/tdreduce/v1/service.proto, which gives the meaning of every value
// and field.
struct CallOptions {
  Device device = Device::kAuto;
  // Sends shapes and dtypes only, so tensors need no `data`, and those of the results have none.
  // An index that has elements is sent with them, since they can decide a shape.
  bool validate_only = false;
  // Replaces the client's.
  std::optional<absl::Duration> timeout;
};

struct Metrics {
  Device device = Device::kCpu;
  FallbackReason fallback_reason = FallbackReason::kNone;
  std::string fallback_detail;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
  int64_t workspace_bytes = 0;
  double queue_seconds = 0;
  double decode_seconds = 0;
  double transfer_seconds = 0;
  double compute_seconds = 0;
};

struct Reply {
  std::vector<Result> results;  // One for each reduction, in order; one for a scatter.
  Metrics metrics;
  // What the results' tensors point into. Copies of the reply share it.
  std::shared_ptr<const void> memory;
};

struct DeviceInfo {
  Device device = Device::kCpu;
  std::string name;
  bool healthy = false;
  std::string problem;
  int threads = 0;
  int64_t memory_bytes = 0;
};

struct Limits {
  int64_t max_message_bytes = 0;
  int64_t max_memory_bytes = 0;
  int64_t max_entries = 0;
  int64_t max_result_entries = 0;
  int64_t max_depth = 0;
  int64_t max_rank = 0;
  int64_t max_key_bytes = 0;
  int64_t max_reductions = 0;
  int64_t max_quantiles = 0;
};

struct Capabilities {
  std::string version;
  std::vector<DeviceInfo> devices;
  std::vector<Op> ops;  // These two leave out what is newer than this library.
  std::vector<DType> dtypes;
  Limits limits;
};

class Transport;

// Calls a tdreduce server. Thread-safe; copies share their connections.
//
// Errors keep the server's code and text, with one exception: a server that is still overloaded or
// still cancels the call after the retries gives UNAVAILABLE, like one that cannot be reached.
// RESOURCE_EXHAUSTED thus always means that the request is past a limit.
class Client {
 public:
  // `address` is HOST:PORT or any gRPC target. Calls take turns among the addresses it resolves
  // to. Nothing is connected before the first call.
  static absl::StatusOr<Client> Create(const std::string& address,
                                       const ClientOptions& options = {});

  // These three send their arguments' elements from where they lie, and do not read them after
  // returning.

  // Uploads `input` once for all the reductions.
  absl::StatusOr<Reply> Reduce(const Value& input, const std::vector<Reduction>& reductions,
                               const Weighting& weighting = {},
                               const CallOptions& options = {}) const;

  // Reduces the positions along one dim of `input` into the segments that an index names.
  absl::StatusOr<Reply> SegmentReduce(const Value& input, const Segments& segments,
                                      const std::vector<Reduction>& reductions,
                                      const Weighting& weighting = {},
                                      const CallOptions& options = {}) const;

  // torch.scatter_reduce: a copy of `input` with the elements of `src` folded in.
  absl::StatusOr<Reply> ScatterReduce(const Value& input, const Value& src, const Scatter& scatter,
                                      const CallOptions& options = {}) const;

  absl::StatusOr<Capabilities> GetCapabilities() const;

 private:
  explicit Client(std::shared_ptr<const Transport> transport) : transport_(std::move(transport)) {}

  std::shared_ptr<const Transport> transport_;
};

}  // namespace sdk
}  // namespace tdreduce
