#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tdreduce/device.h"
#include "tdreduce/graph_builder.h"
#include "tdreduce/partial.h"
#include "tdreduce/reduction.h"
#include "tdreduce/server_path.h"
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
  // Further attempts after the server was unreachable or overloaded, or cancelled or reset the
  // call.
  int retries = 4;
  // Without it the connection is plain text.
  std::optional<TlsOptions> tls;
  // Needs `tls`, unless the address is loopback or a Unix socket.
  std::string token;
  // Sends the token to any address without `tls`, for networks that encrypt by themselves, such as
  // a service mesh. TDREDUCE_ALLOW_INSECURE_TOKEN=1 in the environment does the same.
  bool allow_insecure_token = false;
  // How long a connection may be silent during a call before it is pinged. A server that does not
  // answer in 10 s counts as unreachable. At least 5 s; raise it for a proxy that refuses such
  // frequent pings.
  absl::Duration ping_interval = absl::Seconds(10);
};

struct LocalOptions {
  int threads = 0;  // 0 follows the CPU quota and the affinity mask.
  // For the workspace and the results of one call; at least 32 MiB. 0 takes three quarters of the
  // cgroup's limit, or half the machine's memory if that is less.
  int64_t max_memory_bytes = 0;
  // Only kCuda opens a GPU, and then calls run there unless they ask for kCpu.
  Device device = Device::kAuto;
  absl::Duration timeout = absl::InfiniteDuration();  // For a whole call.
};

// The types below mirror proto/tdreduce/v1/service.proto, which gives the meaning of every value
// and field.
struct CallOptions {
  Device device = Device::kAuto;
  // Sends shapes and dtypes only, so tensors need no `data`, and those of the results have none.
  // An index that has elements is sent with them, since they can decide a shape.
  bool validate_only = false;
  // Replaces the client's timeout for this call.
  std::optional<absl::Duration> timeout;
  // Gives `Reply::partial` instead of results. For an op that IsMergeable.
  bool return_partial = false;
  // Not for a stream, a merge or a local client.
  ServerArguments on_server = {};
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
  int64_t read_bytes = 0;
  double read_seconds = 0;
};

// Reductions of a piece of some input, for Client::MergePartials. Copies share the memory.
struct PartialResult {
  Partial contents;
  std::shared_ptr<const void> memory;  // What the tensors of `contents` point into.
};

// To and from the bytes of a tdreduce.v1.Partial message, which any client or server can read.
absl::StatusOr<std::string> SerializePartial(const PartialResult& partial);
absl::StatusOr<PartialResult> ParsePartial(std::string_view bytes);

struct Reply {
  std::vector<Result> results;           // One for each reduction, in order; one for a scatter.
  std::optional<PartialResult> partial;  // With `return_partial`, and then there are no results.
  std::vector<Result> gradients;         // From Evaluate, with the names of their inputs.
  Metrics metrics;
  // What the results' tensors point into. Copies of the reply share it.
  std::shared_ptr<const void> memory;
  std::optional<Tensor> keys;  // From GroupBy: those that occur, in ascending order.
};

// The key of each position along one dim: any integers, or for text the rows of a TextKeys.
struct Groups {
  Tensor keys;
  Axes axis = LeafDims{{0}};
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
  int64_t max_message_bytes = 0;  // 0 for a local client, which sends none.
  int64_t max_memory_bytes = 0;
  int64_t max_entries = 0;
  int64_t max_result_entries = 0;
  int64_t max_depth = 0;
  int64_t max_rank = 0;
  int64_t max_key_bytes = 0;
  int64_t max_reductions = 0;
  int64_t max_quantiles = 0;
  int64_t max_nodes = 0;
};

struct Capabilities {
  std::string version;
  std::vector<DeviceInfo> devices;
  std::vector<Op> ops;  // These two leave out what is newer than this library.
  std::vector<DType> dtypes;
  Limits limits;
  bool has_data_root = false;
};

// The input of Client::ReduceStream. One thread at a time may use it. After an error every further
// call gives that error, so there is never a result for part of the data. Destroying a stream
// before Finish cancels it.
class Stream {
 public:
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  // Appends rows, along dim 0, to some or all leaves. `weighting` is for this chunk. The elements
  // are sent from where they lie, in several messages if they are many, and are not read after the
  // return. What the server thinks of a chunk may show only in a later Write, or in Finish.
  absl::Status Write(const Value& chunk, const Weighting& weighting = {});

  absl::StatusOr<Reply> Finish();

 private:
  friend class Client;
  struct State;
  explicit Stream(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

class Executor;

// Calls a tdreduce server, or the same engine in this process. Thread-safe; copies share their
// connections or threads.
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

  // Computes in this process, with a server's results and errors. Link tdreduce::local to use it.
  static absl::StatusOr<Client> Local(const LocalOptions& options = {});

  // Calls take inputs, and give results, of any size. They send their arguments' elements from
  // where they lie, and do not read them after returning. A call that is retried starts over.

  absl::StatusOr<Reply> Reduce(const Value& input, const std::vector<Reduction>& reductions,
                               const Weighting& weighting = {},
                               const CallOptions& options = {}) const;

  // The same for files on the server. It is short for `options.on_server.input`.
  absl::StatusOr<Reply> ReduceFiles(const ServerPath& input,
                                    const std::vector<Reduction>& reductions,
                                    const Weighting& weighting = {},
                                    CallOptions options = {}) const;

  // Reduces the positions along one dim of `input` into the segments that an index names.
  absl::StatusOr<Reply> SegmentReduce(const Value& input, const Segments& segments,
                                      const std::vector<Reduction>& reductions,
                                      const Weighting& weighting = {},
                                      const CallOptions& options = {}) const;

  // The same with a segment for each key that occurs. `options.on_server.index` names keys there.
  absl::StatusOr<Reply> GroupBy(const Value& input, const Groups& groups,
                                const std::vector<Reduction>& reductions,
                                const Weighting& weighting = {},
                                const CallOptions& options = {}) const;

  // torch.scatter_reduce: a copy of `input` with the elements of `src` folded in.
  absl::StatusOr<Reply> ScatterReduce(const Value& input, const Value& src, const Scatter& scatter,
                                      const CallOptions& options = {}) const;

  // Reduce, for an input that comes in chunks. Every reduction must reduce dim 0. The timeout runs
  // from here to Finish. This waits until the server has room for the stream. Only that is retried,
  // since the chunks are not kept.
  absl::StatusOr<Stream> ReduceStream(const std::vector<Reduction>& reductions,
                                      const CallOptions& options = {}) const;

  // The answer for the inputs of any number of `partials`, joined in this order along `dim`.
  absl::StatusOr<Reply> MergePartials(std::span<const PartialResult> partials, int64_t dim = 0,
                                      const CallOptions& options = {}) const;

  // Gives a result for each of the graph's outputs, and the gradients that it asks for.
  absl::StatusOr<Reply> Evaluate(const Graph& graph, const CallOptions& options = {}) const;

  // The keys, shapes and dtypes of files on the server.
  absl::StatusOr<FilesOutline> InspectFiles(const ServerPath& path) const;

  absl::StatusOr<Capabilities> GetCapabilities() const;

 private:
  friend class Executor;
  explicit Client(std::shared_ptr<const Executor> executor) : executor_(std::move(executor)) {}

  std::shared_ptr<const Executor> executor_;
};

}  // namespace sdk
}  // namespace tdreduce
