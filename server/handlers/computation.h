#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/call.h"
#include "engine/core/context.h"
#include "proto/codec/envelope.h"
#include "proto/codec/values.h"
#include "server/handlers/call.h"
#include "server/handlers/peer_sink.h"
#include "server/handlers/peer_source.h"
#include "server/handlers/request_reader.h"
#include "server/handlers/results.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {

// The client of a Compute call, as the core sees it.
struct Peer {
  Peer(Call& call, MessageStream& messages) : source(call, messages), sink(call, messages) {}

  PeerSource source;
  PeerSink sink;
};

// What every computing RPC does around the core: it follows the CallOptions, adds the cost of the
// reply to the core's estimates, and writes the outcome and the metrics.
class Computation final : private core::Host {
 public:
  // `peer` is null if the results go in one reply. The arguments must outlive the computation.
  Computation(Call& call, const v1::CallOptions& options, Peer* peer = nullptr);
  Computation(const Computation&) = delete;
  Computation& operator=(const Computation&) = delete;

  core::Context& context() { return context_; }
  PeerSource* peer_source() const { return peer_ != nullptr ? &peer_->source : nullptr; }
  // Gives the elements that the last request or chunk came without. It is null if there are
  // neither Files nor a peer.
  core::Source* source() const;
  PeerSink* sink() const { return peer_ != nullptr ? &peer_->sink : nullptr; }

  // Reads a request or a chunk, opens its files, and turns the source to its tensors.
  template <class Proto>
  absl::StatusOr<core::Request> Read(const Proto& proto, const codec::Payloads& payloads) {
    RequestReader reader(payloads, call_, peer_ != nullptr || context_.validate_only);
    TDREDUCE_ASSIGN_OR_RETURN(core::Request request, reader.Read(proto));
    prefers_lists_ |= reader.saw_lists();
    files_ = reader.TakeFiles();
    BeginSource(request);
    return request;
  }
  // Closes the files once the core is done with the source. Returns the core's `outcome`, or the
  // error that a file has changed.
  absl::Status EndSource(const absl::Status& outcome);
  absl::StatusOr<Partial> ReadPartial(const v1::Partial& proto, const codec::Payloads& payloads);

  // Runs the request. With `return_layouts` it adds those to `layouts`, if there is such a field.
  using Layouts = google::protobuf::RepeatedPtrField<v1::LeafLayout>;
  absl::StatusOr<core::Outcome> Run(core::Request request, Layouts* layouts);

  // For the metrics: the call counts as these reductions, and the time since the last phase as
  // computing.
  void CountOps(std::span<const Reduction> reductions);
  void CountComputing() { computing_seconds_ += call_.stopwatch.Lap(); }

  // Fills the response of a unary call or of ReduceStream, or a Summary.
  template <class Response>
  absl::Status Answer(const core::Outcome& outcome, Response& response, codec::Payloads& payloads) {
    if constexpr (requires { response.partial(); }) {
      if (outcome.partial) {
        TDREDUCE_RETURN_IF_ERROR(
            WritePartial(*outcome.partial, *response.mutable_partial(), payloads));
      }
    }
    if constexpr (requires { response.results(); }) {
      WriteResults(outcome.results, first_gradient_, ReplyForm(), response, payloads);
    }
    Conclude(outcome, *response.mutable_metrics());
    return absl::OkStatus();
  }

 private:
  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override;
  void Release(int64_t bytes) override { call_.host.Release(bytes); }
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override;
  absl::Status Admit(const core::Estimate& estimate) override;
  absl::Status BeforeRun(double work) override { return call_.host.BeforeRun(work); }

  void BeginSource(core::Request& request);
  codec::Form ReplyForm() const;
  int64_t max_reply_bytes() const;
  absl::StatusOr<int64_t> ReplyMemory(std::span<const Result> results) const;
  absl::Status WritePartial(const Partial& partial, v1::Partial& proto, codec::Payloads& payloads);
  void Conclude(const core::Outcome& outcome, v1::Metrics& metrics);

  Call& call_;
  const v1::CallOptions& options_;
  Peer* const peer_;
  core::Context context_;
  std::unique_ptr<FileInputs> files_;
  bool prefers_lists_ = false;
  size_t first_gradient_ = std::numeric_limits<size_t>::max();
  std::vector<Op> ops_;
  double computing_seconds_ = 0;
};

}  // namespace tdreduce::server
