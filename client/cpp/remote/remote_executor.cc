#include "client/cpp/remote/remote_executor.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "client/cpp/remote/compute_call.h"
#include "client/cpp/remote/partial_source.h"
#include "client/cpp/remote/replies.h"
#include "client/cpp/remote/requests.h"
#include "client/cpp/remote/server_paths.h"
#include "client/cpp/remote/transport.h"
#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {
namespace {

absl::StatusOr<Capabilities> FetchCapabilities(const Transport& transport,
                                               const Deadline& deadline) {
  TDREDUCE_ASSIGN_OR_RETURN(const codec::ReceivedBytes received,
                            transport.Call("GetCapabilities", {}, deadline));
  absl::StatusOr<Capabilities> capabilities = ReadCapabilities(received.slices());
  return capabilities.ok() ? capabilities : BadReply(transport, capabilities.status());
}

// Refuses a message past the server's limit. Sending it could fill gRPC's buffers there, and so
// cost other callers their calls.
absl::Status CheckFits(const Outgoing& outgoing, const Transport& transport,
                       const Deadline& deadline) {
  if (outgoing.bytes() <= kAlwaysFitsBytes) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(const Capabilities capabilities,
                            FetchCapabilities(transport, deadline));
  const int64_t limit = capabilities.limits.max_message_bytes;
  if (outgoing.bytes() <= limit) return absl::OkStatus();
  return TooLarge("even without its elements the request has ", outgoing.bytes(), " bytes, but ",
                  transport.address(), " takes at most ", limit,
                  "; send fewer keys at once, or raise the server's --max_message_mb");
}

ReplyForm FormOf(int64_t results, const CallOptions& options) {
  return {.results = results,
          .return_partial = options.return_partial,
          .validate_only = options.validate_only};
}

ReplyForm FormOf(const core::Request& request, const CallOptions& options) {
  if (const auto* reduce = std::get_if<core::ReduceRequest>(&request)) {
    const bool has_keys = reduce->segments && reduce->segments->index_kind == IndexKind::kKeys;
    return FormOf(std::ssize(reduce->reductions) + (has_keys ? 1 : 0), options);
  }
  const auto* graph = std::get_if<Graph>(&request);
  if (graph == nullptr) return FormOf(1, options);
  ReplyForm form = FormOf(std::ssize(graph->outputs), options);
  if (graph->backward) form.gradients = std::ssize(graph->backward->inputs);
  return form;
}

class RemoteStream final : public StreamCall {
 public:
  RemoteStream(std::shared_ptr<const Transport> transport, const CallOptions& options)
      : transport_(std::move(transport)),
        options_(options),
        deadline_(transport_->DeadlineAfter(options.timeout)) {}

  // Chunks are not kept, so this is all that can be retried.
  absl::Status Open(const std::vector<Reduction>& reductions) {
    TDREDUCE_ASSIGN_OR_RETURN(const Outgoing header, WriteStreamHeader(reductions, options_));
    TDREDUCE_RETURN_IF_ERROR(CheckFits(header, *transport_, deadline_));
    return transport_->Retry(deadline_, [&] {
      call_.emplace(*transport_, std::max(header.bytes(), kAlwaysFitsBytes), deadline_,
                    FormOf(std::ssize(reductions), options_));
      TDREDUCE_RETURN_IF_ERROR(call_->Send(header, /*is_last=*/false));
      return call_->AwaitAdmission();
    });
  }

  absl::Status Write(const Value& chunk, const Weighting& weighting) override {
    TDREDUCE_ASSIGN_OR_RETURN(const Outgoing outgoing, WriteChunk(chunk, weighting, options_));
    TDREDUCE_RETURN_IF_ERROR(CheckFits(outgoing, *transport_, deadline_));
    TDREDUCE_RETURN_IF_ERROR(call_->Send(outgoing, /*is_last=*/false));
    return call_->Flush();
  }

  absl::StatusOr<Reply> Finish() override {
    TDREDUCE_ASSIGN_OR_RETURN(const Outgoing end, WriteStreamEnd());
    TDREDUCE_RETURN_IF_ERROR(call_->Send(end, /*is_last=*/true));
    return call_->Finish();
  }

 private:
  const std::shared_ptr<const Transport> transport_;
  const CallOptions options_;
  const Deadline deadline_;
  std::optional<ComputeCall> call_;
};

class RemoteExecutor final : public Executor {
 public:
  explicit RemoteExecutor(std::shared_ptr<const Transport> transport)
      : transport_(std::move(transport)) {}

  absl::StatusOr<Reply> Run(core::Request request, core::Source* source, core::Sink* sink,
                            const CallOptions& options) const override {
    const Deadline deadline = transport_->DeadlineAfter(options.timeout);
    const ReplyForm form = FormOf(request, options);
    TDREDUCE_ASSIGN_OR_RETURN(const Outgoing outgoing,
                              WriteRequest(std::move(request), source, options));
    return outgoing.unary_method != nullptr ? CallUnary(outgoing, form, sink, deadline)
                                            : CallCompute(outgoing, form, sink, deadline);
  }

  absl::StatusOr<Reply> Merge(const MergeRequest& request,
                              const CallOptions& options) const override {
    const Deadline deadline = transport_->DeadlineAfter(options.timeout);
    PartialSource partials(request);
    TDREDUCE_RETURN_IF_ERROR(partials.Measure());
    TDREDUCE_ASSIGN_OR_RETURN(const Outgoing outgoing, WriteMerge(partials, request.dim, options));
    return CallCompute(outgoing, FormOf(partials.reductions(), options), /*sink=*/nullptr,
                       deadline);
  }

  absl::StatusOr<std::unique_ptr<StreamCall>> OpenStream(
      const std::vector<Reduction>& reductions, const CallOptions& options) const override {
    auto stream = std::make_unique<RemoteStream>(transport_, options);
    TDREDUCE_RETURN_IF_ERROR(stream->Open(reductions));
    return stream;
  }

  absl::StatusOr<FilesOutline> InspectFiles(const ServerPath& path) const override {
    v1::InspectFilesRequest request;
    WriteFiles(path, *request.mutable_files());
    const std::string bytes = request.SerializeAsString();
    const std::string_view slice = bytes;
    TDREDUCE_ASSIGN_OR_RETURN(
        const codec::ReceivedBytes received,
        transport_->Call("InspectFiles", {&slice, 1}, transport_->DeadlineAfter(std::nullopt)));
    absl::StatusOr<FilesOutline> outline = ReadFilesOutline(received.slices());
    return outline.ok() ? outline : BadReply(*transport_, outline.status());
  }

  absl::StatusOr<Capabilities> GetCapabilities() const override {
    return FetchCapabilities(*transport_, transport_->DeadlineAfter(std::nullopt));
  }

 private:
  absl::StatusOr<Reply> CallUnary(const Outgoing& outgoing, const ReplyForm& form, core::Sink* sink,
                                  const Deadline& deadline) const {
    TDREDUCE_ASSIGN_OR_RETURN(
        const codec::ReceivedBytes received,
        transport_->Call(outgoing.unary_method, outgoing.message->slices, deadline));
    absl::StatusOr<Reply> reply = ReadUnaryReply(received.slices(), form);
    if (!reply.ok()) return BadReply(*transport_, reply.status());
    if (sink != nullptr) TDREDUCE_RETURN_IF_ERROR(MoveToSink(reply->results, *sink));
    return reply;
  }

  // A call that fails is repeated whole.
  absl::StatusOr<Reply> CallCompute(const Outgoing& outgoing, const ReplyForm& form,
                                    core::Sink* sink, const Deadline& deadline) const {
    TDREDUCE_RETURN_IF_ERROR(CheckFits(outgoing, *transport_, deadline));
    Reply reply;
    TDREDUCE_RETURN_IF_ERROR(transport_->Retry(deadline, [&]() -> absl::Status {
      ComputeCall call(*transport_, outgoing.bytes(), deadline, form, sink);
      TDREDUCE_RETURN_IF_ERROR(call.Send(outgoing, /*is_last=*/true));
      TDREDUCE_ASSIGN_OR_RETURN(reply, call.Finish());
      return absl::OkStatus();
    }));
    return reply;
  }

  const std::shared_ptr<const Transport> transport_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Executor>> MakeRemoteExecutor(const std::string& address,
                                                                   const ClientOptions& options) {
  TDREDUCE_RETURN_IF_ERROR(CheckConnection(address, options));
  return std::make_shared<RemoteExecutor>(std::make_shared<Transport>(address, options));
}

}  // namespace sdk
}  // namespace tdreduce
