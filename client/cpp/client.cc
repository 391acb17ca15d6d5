#include "tdreduce/client.h"

#include <utility>

#include "client/cpp/executor.h"
#include "client/cpp/remote/remote_executor.h"
#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {

struct Stream::State {
  std::unique_ptr<StreamCall> call;  // Null once the stream has ended, with `end`.
  absl::Status end;
};

Stream::Stream(std::unique_ptr<State> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

absl::Status Stream::Write(const Value& chunk, const Weighting& weighting) {
  if (state_->call == nullptr) return state_->end;
  state_->end = state_->call->Write(chunk, weighting);
  if (!state_->end.ok()) state_->call.reset();
  return state_->end;
}

absl::StatusOr<Reply> Stream::Finish() {
  if (state_->call == nullptr) return state_->end;
  absl::StatusOr<Reply> reply = std::exchange(state_->call, nullptr)->Finish();
  state_->end =
      reply.ok() ? absl::FailedPreconditionError("the stream is finished") : reply.status();
  return reply;
}

absl::StatusOr<Client> Client::Create(const std::string& address, const ClientOptions& options) {
  TDREDUCE_ASSIGN_OR_RETURN(std::shared_ptr<const Executor> executor,
                            MakeRemoteExecutor(address, options));
  return Client(std::move(executor));
}

absl::StatusOr<Reply> Client::Reduce(const Value& input, const std::vector<Reduction>& reductions,
                                     const Weighting& weighting, const CallOptions& options) const {
  return executor_->Run(
      core::ReduceRequest{input, weighting, std::nullopt, reductions, options.return_partial},
      /*source=*/nullptr, /*sink=*/nullptr, options);
}

absl::StatusOr<Reply> Client::ReduceFiles(const ServerPath& input,
                                          const std::vector<Reduction>& reductions,
                                          const Weighting& weighting, CallOptions options) const {
  options.on_server.input = input;
  return Reduce({}, reductions, weighting, options);
}

absl::StatusOr<Reply> Client::SegmentReduce(const Value& input, const Segments& segments,
                                            const std::vector<Reduction>& reductions,
                                            const Weighting& weighting,
                                            const CallOptions& options) const {
  return executor_->Run(
      core::ReduceRequest{input, weighting, segments, reductions, options.return_partial},
      /*source=*/nullptr, /*sink=*/nullptr, options);
}

absl::StatusOr<Reply> Client::GroupBy(const Value& input, const Groups& groups,
                                      const std::vector<Reduction>& reductions,
                                      const Weighting& weighting,
                                      const CallOptions& options) const {
  const Segments segments{groups.keys, std::nullopt, groups.axis, IndexKind::kKeys};
  TDREDUCE_ASSIGN_OR_RETURN(Reply reply,
                            SegmentReduce(input, segments, reductions, weighting, options));
  const auto* const keys = std::get_if<Tensor>(&reply.results.back().value);
  if (keys == nullptr) return absl::InternalError("the reply lacks the keys of the groups");
  reply.keys = *keys;
  reply.results.pop_back();
  return reply;
}

absl::StatusOr<Reply> Client::ScatterReduce(const Value& input, const Value& src,
                                            const Scatter& scatter,
                                            const CallOptions& options) const {
  if (options.return_partial) return Invalid("ScatterReduce has no partial results");
  return executor_->Run(core::ScatterRequest{input, scatter, src}, /*source=*/nullptr,
                        /*sink=*/nullptr, options);
}

absl::StatusOr<Reply> Client::Evaluate(const Graph& graph, const CallOptions& options) const {
  if (options.return_partial) return Invalid("Evaluate has no partial results");
  return executor_->Run(graph, /*source=*/nullptr, /*sink=*/nullptr, options);
}

absl::StatusOr<Stream> Client::ReduceStream(const std::vector<Reduction>& reductions,
                                            const CallOptions& options) const {
  if (!options.on_server.empty()) return Invalid("ReduceStream does not take on_server");
  auto state = std::make_unique<Stream::State>();
  TDREDUCE_ASSIGN_OR_RETURN(state->call, executor_->OpenStream(reductions, options));
  return Stream(std::move(state));
}

absl::StatusOr<Reply> Client::MergePartials(std::span<const PartialResult> partials, int64_t dim,
                                            const CallOptions& options) const {
  if (!options.on_server.empty()) return Invalid("MergePartials does not take on_server");
  if (partials.empty()) return Invalid("there are no partials to merge");
  const auto load = [&](int64_t number) { return partials[number]; };
  return executor_->Merge({std::ssize(partials), load, dim}, options);
}

absl::StatusOr<FilesOutline> Client::InspectFiles(const ServerPath& path) const {
  return executor_->InspectFiles(path);
}

absl::StatusOr<Capabilities> Client::GetCapabilities() const {
  return executor_->GetCapabilities();
}

}  // namespace sdk
}  // namespace tdreduce
