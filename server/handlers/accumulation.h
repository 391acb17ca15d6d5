#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "engine/partial/host.h"
#include "server/handlers/computation.h"
#include "tdreduce/partial.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {

// Hosts an Accumulator for a computing RPC: it lends the call's memory and the engine, adds up what
// the runs cost, and answers with Results or a Partial.
class Accumulation final : public AccumulatorHost {
 public:
  // The arguments must outlive it.
  Accumulation(Call& call, Computation& computation) : call_(call), computation_(computation) {}

  bool with_elements() const override { return !computation_.options().validate_only(); }
  const Cancellation& cancellation() const override { return call_.cancellation; }
  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override;
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override;
  absl::StatusOr<const std::byte*> Run(const Program& program) override;

  // For the metrics: these count as input, and the time since the last phase as computing.
  void CountInput(const Tensor& tensor);
  void CountInput(const Partial& partial);
  void CountInput(const Value& input, const Weighting& weighting);
  void CountComputing() { report_.timings.compute_seconds += call_.stopwatch.Lap(); }

  template <class Response>
  absl::Status Answer(const Accumulator& accumulator, bool return_partial,
                      codec::Envelope<Response>& response) {
    Response& reply = response.message;
    TDREDUCE_RETURN_IF_ERROR(
        return_partial
            ? AnswerWithPartial(accumulator, *reply.mutable_partial(), response.payloads)
            : AnswerWithResults(accumulator, *reply.mutable_results(), response.payloads));
    Conclude(accumulator, *reply.mutable_metrics());
    return absl::OkStatus();
  }

 private:
  using ResultProtos = google::protobuf::RepeatedPtrField<v1::Result>;

  absl::Status AnswerWithPartial(const Accumulator& accumulator, v1::Partial& proto,
                                 codec::Payloads& payloads);
  absl::Status AnswerWithResults(const Accumulator& accumulator, ResultProtos& protos,
                                 codec::Payloads& payloads);
  void Conclude(const Accumulator& accumulator, v1::Metrics& metrics);

  Call& call_;
  Computation& computation_;
  Report report_;  // Of all runs together.
  int64_t input_bytes_ = 0;
  int64_t output_bytes_ = 0;
};

}  // namespace tdreduce::server
