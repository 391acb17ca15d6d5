#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/plan.h"
#include "proto/codec/envelope.h"
#include "proto/codec/values.h"
#include "server/handlers/call.h"
#include "tdreduce/partial.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {

// Room in a reply for the metrics.
inline constexpr int64_t kMetricsBytes = 1024;

void WriteMetrics(int64_t input_bytes, int64_t output_bytes, const Report& report,
                  const CallRecord& record, v1::Metrics& metrics);

// What every computing RPC does around its planner: it reads Values, follows the CallOptions, and
// answers with Results and Metrics.
class Computation {
 public:
  template <class Request>
  Computation(Call& call, const codec::Envelope<Request>& request)
      : Computation(call, request.message.options(), request.payloads) {}
  Computation(Call& call, const v1::CallOptions& options, const codec::Payloads& payloads)
      : call_(call), options_(options), payloads_(&payloads) {}

  const v1::CallOptions& options() const { return options_; }

  // Turns to the next message of a stream.
  void ReadFrom(const codec::Payloads& payloads) { payloads_ = &payloads; }

  // The tensors live until the handler returns. `field` names any but the main input in errors.
  absl::StatusOr<Value> Read(const v1::Value& proto, std::string_view field = {});
  absl::StatusOr<Tensor> ReadIndex(const v1::Tensor& proto);
  absl::StatusOr<Partial> ReadPartial(const v1::Partial& proto);

  template <class Request>
  absl::StatusOr<Weighting> ReadWeighting(const Request& request) {
    Weighting weighting;
    if (request.has_mask()) {
      TDREDUCE_ASSIGN_OR_RETURN(weighting.mask, Read(request.mask(), "mask"));
    }
    if (request.has_weights()) {
      TDREDUCE_ASSIGN_OR_RETURN(weighting.weights, Read(request.weights(), "weights"));
    }
    return weighting;
  }

  // Returns what the planner takes its memory from. The call counts as these reductions in the
  // metrics.
  absl::StatusOr<Reserve> StartPlanning(std::span<const Reduction> reductions);

  template <class Response>
  absl::Status Run(Plan& plan, codec::Envelope<Response>& response) {
    return Run(plan, response, [&](size_t) { return response.message.add_results(); });
  }

  // `place_of(i)` adds the message for result i to the response.
  template <class Response, class PlaceOf>
  absl::Status Run(Plan& plan, codec::Envelope<Response>& response, PlaceOf place_of) {
    TDREDUCE_RETURN_IF_ERROR(Execute(plan, *response.message.mutable_metrics()));
    for (size_t i = 0; const Result& result : plan.results) {
      WriteResult(result, *place_of(i++), response.payloads);
    }
    return absl::OkStatus();
  }

  // The steps of answering, for results that are not computed by Run.
  codec::Form ReplyForm() const;
  absl::StatusOr<int64_t> ReplyMemory(const Plan& plan) const;
  void WriteResult(const Result& result, v1::Result& proto, codec::Payloads& payloads) const;

 private:
  template <class Reading>
  auto WithReader(Reading read);
  absl::Status CheckFits(const Plan& plan, int64_t workspace_bytes) const;
  absl::Status ReservePlan(int64_t bytes);
  absl::Status Execute(Plan& plan, v1::Metrics& metrics);

  Call& call_;
  const v1::CallOptions& options_;
  const codec::Payloads* payloads_;
  bool saw_lists_ = false;
  int64_t plan_bytes_ = 0;
  std::vector<Op> ops_;
};

}  // namespace tdreduce::server
