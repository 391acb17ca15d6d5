// Client::Local, which is all of the SDK that links the engine.
#include <memory>
#include <utility>
#include <vector>

#include "engine/local/calls.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"

// After the engine's headers, in which the SDK's DeviceInfo would make theirs ambiguous.
#include "client/cpp/executor.h"

namespace tdreduce {
inline namespace sdk {
namespace {

absl::StatusOr<Reply> ToReply(absl::StatusOr<local::Answer> answer) {
  if (!answer.ok()) return std::move(answer).status();
  const Report& report = answer->report;
  Reply reply{
      .results = std::move(answer->results),
      .gradients = std::move(answer->gradients),
      .metrics = {.device = report.device,
                  .fallback_reason = report.fallback_reason,
                  .fallback_detail = report.fallback_detail,
                  .input_bytes = answer->input_bytes,
                  .output_bytes = answer->output_bytes,
                  .workspace_bytes = report.workspace.host_bytes + report.workspace.device_bytes,
                  .transfer_seconds = report.timings.transfer_seconds,
                  .compute_seconds = report.timings.compute_seconds},
      .memory = answer->memory};
  if (answer->partial) reply.partial = PartialResult{*std::move(answer->partial), answer->memory};
  return reply;
}

absl::Status NoServer() { return Invalid("a local client has no server to name files on"); }

class LocalStream final : public StreamCall {
 public:
  explicit LocalStream(std::unique_ptr<local::Stream> stream) : stream_(std::move(stream)) {}

  absl::Status Write(const Value& chunk, const Weighting& weighting) override {
    return stream_->Add(chunk, weighting, /*source=*/nullptr);
  }
  absl::StatusOr<Reply> Finish() override { return ToReply(stream_->Finish(/*sink=*/nullptr)); }

 private:
  const std::unique_ptr<local::Stream> stream_;
};

class LocalExecutor final : public Executor {
 public:
  LocalExecutor(std::shared_ptr<local::Runtime> runtime, absl::Duration timeout)
      : runtime_(std::move(runtime)), timeout_(timeout) {}

  absl::StatusOr<Reply> Run(core::Request request, core::Source* source, core::Sink* sink,
                            const CallOptions& options) const override {
    if (!options.on_server.empty()) return NoServer();
    // `validate_only` sends a server no weights, so here too it must not fail for their values.
    if (auto* reduce = std::get_if<core::ReduceRequest>(&request);
        options.validate_only && reduce != nullptr && reduce->weighting.weights) {
      ForEachLeaf(*reduce->weighting.weights, [](Tensor& weights) { weights.data = nullptr; });
    }
    return ToReply(local::Compute(runtime_, std::move(request), source, sink, Starting(options)));
  }

  absl::StatusOr<Reply> Merge(const MergeRequest& request,
                              const CallOptions& options) const override {
    TDREDUCE_ASSIGN_OR_RETURN(const std::unique_ptr<local::Merge> merge,
                              local::Merge::Open(runtime_, request.dim, /*reductions=*/{},
                                                 options.return_partial, Starting(options)));
    for (int64_t number = 0; number < request.count; ++number) {
      TDREDUCE_ASSIGN_OR_RETURN(const PartialResult partial, request.load(number));
      TDREDUCE_RETURN_IF_ERROR(merge->Add(partial.contents));
    }
    return ToReply(merge->Finish(/*sink=*/nullptr));
  }

  absl::StatusOr<std::unique_ptr<StreamCall>> OpenStream(
      const std::vector<Reduction>& reductions, const CallOptions& options) const override {
    TDREDUCE_ASSIGN_OR_RETURN(
        std::unique_ptr<local::Stream> stream,
        local::Stream::Open(runtime_, reductions, options.return_partial, Starting(options)));
    return std::make_unique<LocalStream>(std::move(stream));
  }

  absl::StatusOr<FilesOutline> InspectFiles(const ServerPath& /*path*/) const override {
    return NoServer();
  }

  absl::StatusOr<Capabilities> GetCapabilities() const override {
    Capabilities capabilities{.version = TDREDUCE_VERSION,
                              .ops = {kAllOps.begin(), kAllOps.end()},
                              .dtypes = {kAllDTypes.begin(), kAllDTypes.end()},
                              .limits = {.max_memory_bytes = runtime_->max_memory_bytes(),
                                         .max_entries = kMaxEntries,
                                         .max_result_entries = kMaxResultEntries,
                                         .max_depth = kMaxDepth,
                                         .max_rank = kMaxRank,
                                         .max_key_bytes = kMaxKeyBytes,
                                         .max_reductions = kMaxReductions,
                                         .max_quantiles = kMaxQuantiles,
                                         .max_nodes = kMaxNodes}};
    for (const auto& device : runtime_->engine().Describe()) {
      capabilities.devices.push_back({.device = device.device,
                                      .name = device.name,
                                      .healthy = device.health.ok(),
                                      .problem = std::string(device.health.message()),
                                      .threads = device.threads,
                                      .memory_bytes = device.memory_bytes});
    }
    return capabilities;
  }

 private:
  // The options of a call whose timeout runs from now.
  local::CallOptions Starting(const CallOptions& options) const {
    local::CallOptions started{.device = options.device, .validate_only = options.validate_only};
    // A longer timeout counts as none, since a clock of 64-bit nanoseconds overflows in 292 years.
    constexpr absl::Duration kNever = absl::Hours(24 * 365 * 100);
    if (const absl::Duration timeout = options.timeout.value_or(timeout_); timeout < kNever) {
      started.cancellation = std::make_shared<Cancellation>(Cancellation::Clock::now() +
                                                            absl::ToChronoNanoseconds(timeout));
    }
    return started;
  }

  const std::shared_ptr<local::Runtime> runtime_;
  const absl::Duration timeout_;
};

}  // namespace

absl::StatusOr<Client> Client::Local(const LocalOptions& options) {
  TDREDUCE_ASSIGN_OR_RETURN(std::shared_ptr<local::Runtime> runtime,
                            local::Runtime::Make({.threads = options.threads,
                                                  .max_memory_bytes = options.max_memory_bytes,
                                                  .device = options.device}));
  return Client(std::make_shared<LocalExecutor>(std::move(runtime), options.timeout));
}

}  // namespace sdk
}  // namespace tdreduce
