#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/plan.h"
#include "proto/codec/envelope.h"
#include "proto/codec/values.h"
#include "server/call.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {

// What every computing RPC does around its planner: it reads Values, follows the CallOptions, and
// answers with Results and Metrics.
class Computation {
 public:
  template <class Request>
  Computation(Call& call, const codec::Envelope<Request>& request)
      : call_(call), options_(request.message.options()), payloads_(request.payloads) {}

  // The tensors live until the handler returns.
  absl::StatusOr<Value> Read(const v1::Value& proto);

  // `ops` is what the call counts as in the metrics.
  template <class Response>
  absl::Status Run(Plan& plan, std::vector<Op> ops, codec::Envelope<Response>& response) {
    TDREDUCE_RETURN_IF_ERROR(Execute(plan, std::move(ops), *response.message.mutable_metrics()));
    for (const Result& result : plan.results) {
      v1::Result& proto = *response.message.add_results();
      proto.set_name(result.name);
      codec::WriteValue(result.value, ReplyForm(), *proto.mutable_value(), response.payloads);
    }
    return absl::OkStatus();
  }

 private:
  codec::Form ReplyForm() const;
  absl::StatusOr<int64_t> ReplyMemory(const Plan& plan) const;
  absl::Status Execute(Plan& plan, std::vector<Op> ops, v1::Metrics& metrics);

  Call& call_;
  const v1::CallOptions& options_;
  const codec::Payloads& payloads_;
  bool saw_lists_ = false;
};

}  // namespace tdreduce::server
