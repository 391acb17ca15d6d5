#include "tests/fuzz/peer.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "engine/support/status.h"
#include "proto/codec/boxes.h"
#include "proto/codec/enums.h"
#include "tests/fuzz/fuzzer.h"

namespace tdreduce::fuzz {
namespace {

// A peer leaves once it has sent or been promised this much.
constexpr int64_t kMaxPatientBytes = 4 << 20;

Box CheckedBox(const v1::Box& proto, const Shape& shape) {
  Box box = codec::ReadBox(proto);
  TDREDUCE_REQUIRE(box.start.size() == shape.size() && box.shape.size() == shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    TDREDUCE_REQUIRE(box.start[dim] >= 0 && box.shape[dim] > 0 &&
                     box.start[dim] + box.shape[dim] <= shape[dim]);
  }
  return box;
}

// Each slice is an allocation of its own, so that ASan sees a read across two of them.
struct SlicedMessage {
  std::vector<std::vector<char>> pieces;
  std::vector<std::string_view> slices;
};

}  // namespace

Peer::Peer(std::deque<Step> steps, Manner manner, int64_t max_message_bytes, Composer& composer)
    : steps_(std::move(steps)),
      manner_(manner),
      max_message_bytes_(max_message_bytes),
      composer_(composer),
      answers_until_fault_(composer.Pick({0, 1, 2, 5})) {
  TakeSteps();
}

void Peer::TakeSteps() {
  while (!steps_.empty() && !closed_) {
    Step step = std::move(steps_.front());
    steps_.pop_front();
    outbox_.push_back(std::move(step.message));
    tensors_ = std::move(step.tensors);
    if (step.awaits_input_read) return;
  }
  closed_ = true;
}

absl::StatusOr<std::optional<server::RawMessage>> Peer::Receive() {
  if (outbox_.empty()) {
    // Otherwise each side would wait for the other.
    TDREDUCE_REQUIRE(closed_ || has_offended_);
    if (closed_) return std::nullopt;
    return Invalid("the peer stalled");
  }
  const std::string bytes = std::move(outbox_.front());
  outbox_.pop_front();
  const auto message = std::make_shared<SlicedMessage>();
  const size_t slice_bytes = bytes.size() / 5 + 1;
  for (size_t at = 0; at < bytes.size(); at += slice_bytes) {
    const std::string_view slice = std::string_view(bytes).substr(at, slice_bytes);
    message->slices.emplace_back(message->pieces.emplace_back(slice.begin(), slice.end()).data(),
                                 slice.size());
  }
  return server::RawMessage{message->slices, message};
}

absl::Status Peer::Send(codec::Encoded message, std::shared_ptr<const void> /*owner*/) {
  std::string bytes;
  for (const std::string_view slice : message.slices) bytes += slice;
  v1::ComputeResponse response;
  TDREDUCE_REQUIRE(response.ParseFromString(bytes));
  TDREDUCE_REQUIRE(response.has_outline() || std::ssize(bytes) <= max_message_bytes_);
  if (response.has_wanted()) {
    Answer(response.wanted());
  } else if (response.has_outline()) {
    TDREDUCE_REQUIRE(!std::exchange(has_outline_, true));
    for (const v1::Result& result : response.outline().results()) AddResults(result.value());
    for (const v1::Result& result : response.outline().gradients()) AddResults(result.value());
  } else if (response.has_results()) {
    Paste(response.results());
  } else {
    TDREDUCE_REQUIRE(response.has_input_read());
    TakeSteps();
  }
  return std::max(answered_bytes_, result_bytes_) > kMaxPatientBytes ? TooLarge("the peer left")
                                                                     : absl::OkStatus();
}

void Peer::Answer(const v1::Boxes& wanted) {
  TDREDUCE_REQUIRE(wanted.boxes_size() > 0 && wanted.data().empty());
  TDREDUCE_REQUIRE(!closed_ || has_offended_);
  if (closed_) return;
  v1::ComputeRequest answer;
  *answer.mutable_boxes() = wanted;
  std::string& data = *answer.mutable_boxes()->mutable_data();
  for (const v1::Box& proto : wanted.boxes()) {
    const Tensor& tensor = tensors_.at(proto.tensor());
    const BoxRuns runs(tensor.shape, CheckedBox(proto, tensor.shape));
    const int64_t size = SizeOf(tensor.dtype);
    if (tensor.data == nullptr) data.append(runs.count() * runs.length() * size, '\0');
    for (int64_t run = 0; run < runs.count() && tensor.data != nullptr; ++run) {
      data.append(static_cast<const char*>(tensor.data) + runs.Offset(run) * size,
                  runs.length() * size);
    }
  }
  answered_bytes_ += std::ssize(data);
  TDREDUCE_REQUIRE(std::cmp_less_equal(answer.ByteSizeLong(), expected_bytes_) &&
                   expected_bytes_ <= max_message_bytes_);
  if (manner_ == Manner::kFaulty && answers_until_fault_-- == 0) return SendSpoiled(answer);
  if (manner_ == Manner::kChanging) Change(data);
  outbox_.push_back(answer.SerializeAsString());
}

// A mask flips, an index loses its order or leaves its range, and a weight turns negative or NaN.
void Peer::Change(std::string& data) {
  switch (composer_.Below(5)) {
    case 0:
    case 1:
      return;
    case 2:
      data[composer_.Below(256) * 251 % data.size()] = static_cast<char>(composer_.Below(256));
      return;
    case 3:
      std::ranges::rotate(data, data.begin() + data.size() / 16 * 8);
      return;
    default:
      std::ranges::fill(data, composer_.Pick<char>({'\0', '\1', '\x7f', '\xff'}));
  }
}

void Peer::SendSpoiled(v1::ComputeRequest& answer) {
  has_offended_ = true;
  v1::Boxes& boxes = *answer.mutable_boxes();
  v1::Box& box = *boxes.mutable_boxes(composer_.Below(256) % boxes.boxes_size());
  switch (composer_.Below(10)) {
    case 0:
      outbox_.push_back(answer.SerializeAsString());
      break;
    case 1:
      box.set_tensor(box.tensor() + 1 + composer_.Below(256));
      break;
    case 2:
      box.add_start(composer_.Integer());
      break;
    case 3:
      boxes.mutable_boxes()->RemoveLast();
      break;
    case 4:
      boxes.mutable_data()->pop_back();
      break;
    case 5:
      boxes.mutable_data()->append(1 + composer_.Below(256), '\0');
      break;
    case 6:
      answer.mutable_end();
      break;
    case 7:
      outbox_.push_back(answer.SerializeAsString());
      outbox_.back().resize(composer_.Below(256) % outbox_.back().size());
      return;
    case 8:
      closed_ = true;
      return;
    default:
      return;
  }
  outbox_.push_back(answer.SerializeAsString());
}

void Peer::AddResults(const v1::Value& outline) {
  for (const v1::Entry& entry : outline.dict().entries()) AddResults(entry.value());
  if (!outline.has_tensor()) return;
  const v1::Tensor& proto = outline.tensor();
  TDREDUCE_REQUIRE(proto.data().empty());
  const Tensor tensor{*codec::FromProto(proto.dtype()),
                      {proto.shape().begin(), proto.shape().end()}};
  result_bytes_ += tensor.bytes();
  if (result_bytes_ > kMaxPatientBytes) return;
  results_.push_back(
      {tensor, std::string(tensor.bytes(), '\0'), std::vector<bool>(tensor.elements())});
}

void Peer::Paste(const v1::Boxes& results) {
  std::string_view data = results.data();
  TDREDUCE_REQUIRE(results.boxes_size() > 0);
  for (const v1::Box& proto : results.boxes()) {
    auto& [tensor, elements, written] = results_.at(proto.tensor());
    const BoxRuns runs(tensor.shape, CheckedBox(proto, tensor.shape));
    const int64_t size = SizeOf(tensor.dtype);
    for (int64_t run = 0; run < runs.count(); ++run) {
      TDREDUCE_REQUIRE(std::ssize(data) >= runs.length() * size);
      data.remove_prefix(data.copy(&elements[runs.Offset(run) * size], runs.length() * size));
      for (int64_t i = runs.Offset(run), end = i + runs.length(); i < end; ++i) {
        TDREDUCE_REQUIRE(!written[i]);
        written[i] = true;
      }
    }
  }
  TDREDUCE_REQUIRE(data.empty());
}

std::vector<std::string> Peer::Results() const {
  std::vector<std::string> all;
  for (const ResultTensor& result : results_) {
    TDREDUCE_REQUIRE(std::count(result.written.begin(), result.written.end(), false) == 0);
    all.push_back(result.elements);
  }
  return all;
}

}  // namespace tdreduce::fuzz
