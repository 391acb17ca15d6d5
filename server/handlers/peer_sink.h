#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/core/source.h"
#include "server/handlers/call.h"
#include "tdreduce/v1/service.pb.h"

namespace tdreduce::server {

// Sends the results of a Compute call to its client. Small boxes share a message, and large ones
// are split.
class PeerSink final : public core::Sink {
 public:
  PeerSink(Call& call, MessageStream& messages) : call_(call), messages_(messages) {}

  // Results from this one on are gradients.
  void set_first_gradient(size_t number) { first_gradient_ = number; }

  // What Begin will reserve for the messages on their way out.
  int64_t BufferBytesFor(std::span<const Result> results) const;

  absl::Status Begin(std::span<const Result> results) override;
  absl::Status Write(const core::TensorBox& box, const std::byte* elements) override;

  // Sends the small boxes that wait for more.
  absl::Status Flush();

 private:
  int64_t max_data_bytes() const;
  absl::Status SendAlone(int64_t tensor, const Box& box, std::string_view data);
  absl::Status Pack(int64_t tensor, const Box& box, std::string_view data);
  absl::Status Send(const v1::Boxes& boxes, std::string_view data,
                    std::shared_ptr<const void> owner);

  Call& call_;
  MessageStream& messages_;
  size_t first_gradient_ = std::numeric_limits<size_t>::max();
  std::vector<DType> dtypes_;  // By tensor.

  v1::Boxes packed_boxes_;
  int64_t packed_list_bytes_ = 0;
  std::string packed_data_;
};

}  // namespace tdreduce::server
