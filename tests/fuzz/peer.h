#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/handlers/call.h"
#include "tdreduce/v1/service.pb.h"
#include "tests/fuzz/composer.h"

namespace tdreduce::fuzz {

// The client of a Compute call, without a socket. It holds the server to its side of the protocol.
class Peer final : public server::MessageStream {
 public:
  enum class Manner : uint8_t {
    kHonest,
    kChanging,  // It follows the protocol, but its elements differ from one answer to the next.
    kFaulty,    // It spoils one answer.
  };

  // A message that the client sends unasked.
  struct Step {
    std::string message;
    std::vector<Tensor> tensors;  // What it then answers from. Those without elements give zeros.
    bool awaits_input_read = false;
  };

  Peer(std::deque<Step> steps, Manner manner, int64_t max_message_bytes, Composer& composer);

  // Whether it has broken the protocol, so that the call must fail.
  bool has_offended() const { return has_offended_; }
  // The elements of each tensor of the outline. All must have come.
  std::vector<std::string> Results() const;

  absl::StatusOr<std::optional<server::RawMessage>> Receive() override;
  absl::Status ExpectChunks() override { return absl::OkStatus(); }
  void ExpectAnswer(int64_t bytes) override { expected_bytes_ = bytes; }
  absl::Status Send(codec::Encoded message, std::shared_ptr<const void> owner) override;

 private:
  struct ResultTensor {
    Tensor tensor;
    std::string elements;
    std::vector<bool> written;
  };

  void TakeSteps();
  void Answer(const v1::Boxes& wanted);
  void Change(std::string& data);
  void SendSpoiled(v1::ComputeRequest& answer);
  void AddResults(const v1::Value& outline);
  void Paste(const v1::Boxes& results);

  std::deque<Step> steps_;
  const Manner manner_;
  const int64_t max_message_bytes_;
  Composer& composer_;
  std::vector<Tensor> tensors_;
  std::deque<std::string> outbox_;
  bool closed_ = false;
  bool has_offended_ = false;
  int64_t expected_bytes_ = 0;
  int64_t answered_bytes_ = 0;
  int answers_until_fault_;
  bool has_outline_ = false;
  int64_t result_bytes_ = 0;
  std::vector<ResultTensor> results_;
};

}  // namespace tdreduce::fuzz
