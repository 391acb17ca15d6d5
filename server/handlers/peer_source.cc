#include "server/handlers/peer_source.h"

#include <string>
#include <utility>

#include "engine/support/status.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "proto/codec/boxes.h"
#include "proto/codec/decode.h"
#include "server/handlers/message_kinds.h"

namespace tdreduce::server {
namespace {

// Answers of 1 to 4 MiB move fastest. A window of four of the largest keeps a link of 10 Gbit/s
// busy over a round trip of 10 ms.
constexpr int64_t kMinAnswerBytes = 1 << 20;
constexpr int64_t kMaxAnswerBytes = 4 << 20;
constexpr int64_t kMaxWindowBytes = 4 * kMaxAnswerBytes;
// No list of boxes that the server has asked for takes more to parse.
constexpr int64_t kMaxParsedBytes = 1 << 20;

std::string Describe(int64_t tensor, const Box& box) {
  if (std::max(std::ssize(box.start), std::ssize(box.shape)) > kMaxRank) {
    return absl::StrCat("a box of over ", kMaxRank, " dims");
  }
  return absl::StrCat("shape ", FormatShape(box.shape), " from ", FormatShape(box.start),
                      " of tensor ", tensor);
}

absl::Status CheckBoxes(const v1::Boxes& answer, std::span<const core::TensorBox> wanted) {
  if (answer.boxes_size() != std::ssize(wanted)) {
    return Invalid("it has ", answer.boxes_size(), " boxes; expected ", wanted.size());
  }
  for (int i = 0; const auto& [tensor, box] : wanted) {
    const v1::Box& proto = answer.boxes(i++);
    const Box given = codec::ReadBox(proto);
    if (proto.tensor() == tensor && given.start == box.start && given.shape == box.shape) continue;
    return Invalid("boxes[", i - 1, "] is ", Describe(proto.tensor(), given), "; expected ",
                   Describe(tensor, box), ". Answer each `wanted` once, in order");
  }
  return absl::OkStatus();
}

// Returns the parts of the message that hold the elements.
absl::StatusOr<std::vector<std::string_view>> ParseAnswer(codec::Slices message,
                                                          std::span<const core::TensorBox> wanted,
                                                          int64_t wanted_bytes) {
  TDREDUCE_ASSIGN_OR_RETURN(const codec::Decoder decoder,
                            codec::Decoder::Scan(message, *v1::ComputeRequest::descriptor(), {}));
  if (decoder.overhead_bytes() > kMaxParsedBytes) {
    return Invalid("it has far more fields than the `wanted` had");
  }
  codec::Envelope<v1::ComputeRequest> answer;
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<std::string_view> data,
                            decoder.ParseInPlace(answer.message));
  if (!answer.message.has_boxes()) {
    return Invalid("it is ", DescribeKind(answer.message), "; expected `boxes`");
  }
  TDREDUCE_RETURN_IF_ERROR(CheckBoxes(answer.message.boxes(), wanted));
  if (codec::TotalBytes(data) == wanted_bytes) return data;
  return Invalid("its boxes need ", wanted_bytes, " bytes, but data has ", codec::TotalBytes(data));
}

}  // namespace

absl::Status ForEachPart(const Box& box, DType dtype, int64_t max_bytes,
                         absl::FunctionRef<absl::Status(const Box&)> visit) {
  const int64_t elements = std::max<int64_t>(max_bytes / SizeOf(dtype), 1);
  if (box.elements() <= elements) return visit(box);
  return ForEachTile(box, ChooseTile(box.shape, elements), visit);
}

int64_t PeerSource::Order::answer_bytes() const {
  return codec::kBoxesFramingBytes + list_bytes + data_bytes;
}

void PeerSource::Begin(std::vector<DType> dtypes, int64_t lazy_bytes) {
  const CallLimits& limits = call_.limits;
  const int64_t most = std::min(kMaxWindowBytes, limits.max_memory_bytes / 8);
  const int64_t list_bytes = MaxBoxListBytes(limits);
  dtypes_ = std::move(dtypes);
  window_bytes_ = lazy_bytes == 0 ? 0 : std::min(lazy_bytes, most) + 4 * list_bytes;
  max_data_bytes_ =
      std::min({std::clamp(std::min(lazy_bytes, most) / 4, kMinAnswerBytes, kMaxAnswerBytes),
                most / 2, limits.max_message_bytes - list_bytes - codec::kBoxesFramingBytes});
}

void PeerSource::Begin(const core::Request& request,
                       absl::FunctionRef<bool(const Tensor&)> is_numbered) {
  std::vector<DType> dtypes;
  int64_t lazy_bytes = 0;
  core::ForEachTensor(request, [&](const Tensor& tensor) {
    if (!is_numbered(tensor)) return;
    dtypes.push_back(tensor.dtype);
    if (tensor.data == nullptr) lazy_bytes += std::min(tensor.bytes(), kMaxWindowBytes);
  });
  Begin(std::move(dtypes), lazy_bytes);
}

absl::Status PeerSource::Announce(std::span<const core::TensorBox> boxes) {
  const int64_t max_list_bytes = MaxBoxListBytes(call_.limits);
  for (const auto& [tensor, box] : boxes) {
    const DType dtype = dtypes_[tensor];
    const int64_t list_bytes = codec::MaxBoxWireBytes(std::ssize(box.shape));
    const auto add = [&, tensor = tensor](const Box& part) {
      const int64_t data_bytes = part.elements() * SizeOf(dtype);
      if (orders_.size() == sent_ || orders_.back().list_bytes + list_bytes > max_list_bytes ||
          orders_.back().data_bytes + data_bytes > max_data_bytes_) {
        orders_.emplace_back();
      }
      Order& order = orders_.back();
      order.boxes.push_back({tensor, part});
      order.list_bytes += list_bytes;
      order.data_bytes += data_bytes;
      return absl::OkStatus();
    };
    TDREDUCE_RETURN_IF_ERROR(ForEachPart(box, dtype, max_data_bytes_, add));
  }
  return SendOrders(/*in_need=*/false);
}

// Sends as many orders as fit in the window. A small last one is held back so that more boxes can
// join it, unless a read is waiting (`in_need`) and it is one of the next two to be read.
absl::Status PeerSource::SendOrders(bool in_need) {
  for (; sent_ < orders_.size(); ++sent_) {
    const Order& order = orders_[sent_];
    const bool may_grow = sent_ + 1 == orders_.size() && order.data_bytes < kMinAnswerBytes;
    if (may_grow && !(in_need && sent_ < 2)) break;
    if (sent_ > 0 && sent_bytes_ + order.answer_bytes() > window_bytes_) break;

    sent_bytes_ += order.answer_bytes();
    if (sent_bytes_ > reserved_bytes_) {
      const int64_t more = sent_bytes_ - std::exchange(reserved_bytes_, sent_bytes_);
      TDREDUCE_RETURN_IF_ERROR(call_.host.Reserve(more, Lifetime::kCall));
    }
    codec::Envelope<v1::Boxes> wanted;
    for (const auto& [tensor, box] : order.boxes) {
      codec::WriteBox(tensor, box, *wanted.message.add_boxes());
    }
    messages_.ExpectAnswer(order.answer_bytes());
    TDREDUCE_RETURN_IF_ERROR(messages_.Send(
        codec::EncodeBoxes(v1::ComputeResponse::kWantedFieldNumber, wanted.message, {}), nullptr));
  }
  return absl::OkStatus();
}

absl::Status PeerSource::Read(const core::TensorBox& box, std::byte* elements) {
  for (int64_t left = box.box.elements() * SizeOf(dtypes_[box.tensor]); left > 0;) {
    if (orders_.empty()) return absl::InternalError("a box was read that was not announced");
    if (!answer_) {
      TDREDUCE_RETURN_IF_ERROR(SendOrders(/*in_need=*/true));
      TDREDUCE_RETURN_IF_ERROR(ReceiveAnswer());
    }
    const int64_t unread = orders_.front().data_bytes - answer_->unread.ByteCount();
    const int64_t bytes = std::min(left, unread);
    answer_->unread.Copy(bytes, elements);
    elements += bytes;
    left -= bytes;
    if (bytes < unread) break;
    DropAnswer();
    TDREDUCE_RETURN_IF_ERROR(SendOrders(/*in_need=*/false));
  }
  return absl::OkStatus();
}

absl::Status PeerSource::ReceiveAnswer() {
  const Order& order = orders_.front();
  TDREDUCE_ASSIGN_OR_RETURN(std::optional<RawMessage> message, messages_.Receive());
  if (!message) {
    return Invalid("the client closed its side without an answer to `wanted` ", answers_,
                   ", which begins with ", Describe(order.boxes[0].tensor, order.boxes[0].box));
  }
  absl::StatusOr<std::vector<std::string_view>> data =
      ParseAnswer(message->slices, order.boxes, order.data_bytes);
  if (!data.ok()) return Within(absl::StrCat("the answer to `wanted` ", answers_), data.status());
  answer_.emplace(*std::move(message), *std::move(data));
  ++answers_;
  return absl::OkStatus();
}

void PeerSource::DropAnswer() {
  answer_.reset();
  sent_bytes_ -= orders_.front().answer_bytes();
  orders_.pop_front();
  --sent_;
}

absl::Status PeerSource::End() {
  orders_.resize(sent_);
  while (!orders_.empty()) {
    if (!answer_) TDREDUCE_RETURN_IF_ERROR(ReceiveAnswer());
    DropAnswer();
  }
  call_.host.Release(std::exchange(reserved_bytes_, 0));
  window_bytes_ = 0;
  codec::Envelope<v1::ComputeResponse> response;
  response.message.mutable_input_read();
  TDREDUCE_ASSIGN_OR_RETURN(codec::Encoded encoded, codec::Encode(response));
  return messages_.Send(std::move(encoded), nullptr);
}

}  // namespace tdreduce::server
