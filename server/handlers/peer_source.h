#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/request.h"
#include "engine/core/source.h"
#include "proto/codec/slice_reader.h"
#include "server/handlers/call.h"

namespace tdreduce::server {

// The most that the boxes of a `wanted` or a `results` take, apart from their elements.
inline int64_t MaxBoxListBytes(const CallLimits& limits) {
  return std::min<int64_t>(64 << 10, limits.max_message_bytes / 4);
}

// Cuts a box into parts of at most `max_bytes`, whose elements follow each other as in the box.
absl::Status ForEachPart(const Box& box, DType dtype, int64_t max_bytes,
                         absl::FunctionRef<absl::Status(const Box&)> visit);

// Asks the client of a Compute call for boxes. Small ones share a `wanted` and large ones are
// split, and as many are on their way as fit in a window.
class PeerSource final : public core::Source {
 public:
  PeerSource(Call& call, MessageStream& messages) : call_(call), messages_(messages) {}

  // Turns to tensors of these dtypes, by number, of which `lazy_bytes` have to be asked for.
  void Begin(std::vector<DType> dtypes, int64_t lazy_bytes);
  // The same for those tensors of a request or a chunk that the client has numbered.
  void Begin(const core::Request& request, absl::FunctionRef<bool(const Tensor&)> is_numbered);
  // Whether there is anything to ask for.
  bool has_lazy() const { return window_bytes_ > 0; }

  // The most memory that it has yet to reserve for answers on their way.
  int64_t unreserved_bytes() const { return std::max<int64_t>(window_bytes_ - reserved_bytes_, 0); }

  absl::Status Announce(std::span<const core::TensorBox> boxes) override;
  absl::Status Read(const core::TensorBox& box, std::byte* elements) override;

  // Takes in the answers that are still due, and tells the client that no more will be wanted.
  absl::Status End();

 private:
  // One `wanted`.
  struct Order {
    std::vector<core::TensorBox> boxes;
    int64_t list_bytes = 0;
    int64_t data_bytes = 0;

    int64_t answer_bytes() const;
  };

  // The answer to the first order.
  struct Answer {
    Answer(RawMessage message, std::vector<std::string_view> data)
        : message(std::move(message)), data(std::move(data)), unread(this->data) {}

    RawMessage message;
    std::vector<std::string_view> data;
    codec::SliceReader unread;
  };

  absl::Status SendOrders(bool in_need);
  absl::Status ReceiveAnswer();
  void DropAnswer();

  Call& call_;
  MessageStream& messages_;
  std::vector<DType> dtypes_;
  int64_t window_bytes_ = 0;
  int64_t max_data_bytes_ = 0;  // Of one answer.
  int64_t reserved_bytes_ = 0;

  std::deque<Order> orders_;  // Those that are not yet read to their end.
  size_t sent_ = 0;           // So many of them have been sent.
  int64_t sent_bytes_ = 0;    // The size of the answers to those.
  std::optional<Answer> answer_;
  int64_t answers_ = 0;  // How many have been accepted.
};

}  // namespace tdreduce::server
