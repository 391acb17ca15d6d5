#include "client/cpp/remote/compute_call.h"

#include <utility>

#include "absl/time/clock.h"
#include "client/cpp/box_check.h"
#include "engine/support/status.h"
#include "proto/codec/boxes.h"
#include "proto/codec/decode.h"

namespace tdreduce {
inline namespace sdk {

ComputeCall::ComputeCall(const Transport& transport, int64_t message_bytes,
                         const Deadline& deadline, const ReplyForm& form, core::Sink* sink)
    : transport_(transport),
      form_(form),
      call_(transport, "Compute", message_bytes, deadline),
      sink_(*memory_, sink) {}

absl::Status ComputeCall::Send(const Outgoing& outgoing, bool is_last) {
  const auto can_write = [&] { return call_.can_write(); };
  TDREDUCE_RETURN_IF_ERROR(RunUntil(can_write));
  call_.Write({.slices = outgoing.message->slices}, outgoing.message, is_last && !outgoing.slicer);
  if (!outgoing.slicer) return absl::OkStatus();
  slicer_ = &*outgoing.slicer;
  may_ask_ = true;
  TDREDUCE_RETURN_IF_ERROR(RunUntil([&] { return !may_ask_ && wanted_.empty() && !answer_; }));
  slicer_ = nullptr;
  if (!is_last) return absl::OkStatus();
  TDREDUCE_RETURN_IF_ERROR(RunUntil(can_write));
  call_.Close();
  return absl::OkStatus();
}

absl::Status ComputeCall::AwaitAdmission() {
  return RunUntil([&] { return call_.is_admitted(); });
}

absl::Status ComputeCall::Flush() {
  TDREDUCE_RETURN_IF_ERROR(RunUntil([&] { return call_.can_write(); }));
  // No event says that the slices are free. If the server ends the call midway through a message,
  // the write still succeeds, and only the read shows why they are not.
  return RunUntil([&] { return call_.is_released(); }, absl::Milliseconds(1));
}

absl::StatusOr<Reply> ComputeCall::Finish() {
  TDREDUCE_RETURN_IF_ERROR(RunUntil([&] { return call_.has_ended(); }));
  TDREDUCE_RETURN_IF_ERROR(call_.Finish());
  if (!reply_) return BadReply(transport_, Invalid("it ends without a summary"));
  return *std::move(reply_);
}

absl::Status ComputeCall::RunUntil(absl::FunctionRef<bool()> done, absl::Duration interval) {
  while (!done()) {
    if (answer_ && call_.can_write()) {
      call_.Write(std::move(answer_->message), std::move(answer_->owner), /*is_last=*/false);
      answer_.reset();
    } else if (const std::optional<codec::ReceivedBytes> message = call_.TakeMessage()) {
      const absl::Status status = Receive(message->slices());
      if (!status.ok()) return BadReply(transport_, status);
    } else if (call_.has_ended()) {
      TDREDUCE_RETURN_IF_ERROR(call_.Finish());
      return BadReply(transport_, Invalid("it ends before the request does"));
    } else if (!answer_ && !wanted_.empty()) {
      TDREDUCE_RETURN_IF_ERROR(PrepareAnswer());
    } else {
      call_.Poll(absl::Now() + interval);
    }
  }
  return absl::OkStatus();
}

absl::Status ComputeCall::PrepareAnswer() {
  TDREDUCE_ASSIGN_OR_RETURN(BoxElements elements, slicer_->Slice(wanted_.front()));
  v1::Boxes boxes;
  for (const auto& [tensor, box] : wanted_.front()) {
    codec::WriteBox(tensor, box, *boxes.add_boxes());
  }
  wanted_.pop_front();
  answer_ = {codec::EncodeBoxes(v1::ComputeRequest::kBoxesFieldNumber, boxes, elements.pieces),
             std::move(elements.copies)};
  return absl::OkStatus();
}

absl::Status ComputeCall::Receive(codec::Slices bytes) {
  if (reply_) return Invalid("it goes on after the summary");
  TDREDUCE_ASSIGN_OR_RETURN(
      const codec::Decoder decoder,
      codec::Decoder::Scan(bytes, *v1::ComputeResponse::descriptor(), {.allow_unknown = true}));
  codec::Envelope<v1::ComputeResponse> response;
  v1::ComputeResponse& message = response.message;
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<std::string_view> data,
                            decoder.ParseInPlace(message));
  switch (message.kind_case()) {
    case v1::ComputeResponse::kWanted:
      return ReceiveWanted(message.wanted());
    case v1::ComputeResponse::kOutline:
      if (!data.empty()) return Invalid("its outline has elements");
      return ReceiveOutline(message.outline());
    case v1::ComputeResponse::kResults:
      return ReceiveResults(message.results(), data);
    case v1::ComputeResponse::kInputRead:
      may_ask_ = false;
      break;
    case v1::ComputeResponse::kSummary:
      return ReceiveSummary(bytes);
    case v1::ComputeResponse::KIND_NOT_SET:  // Something that a newer server adds.
      break;
  }
  return absl::OkStatus();
}

absl::Status ComputeCall::ReceiveWanted(const v1::Boxes& wanted) {
  if (!may_ask_) return Invalid("it asks for boxes when none are due");
  std::vector<core::TensorBox>& boxes = wanted_.emplace_back();
  auto bytes = static_cast<int64_t>(wanted.ByteSizeLong()) + codec::kBoxesFramingBytes;
  for (const v1::Box& proto : wanted.boxes()) {
    const core::TensorBox& box = boxes.emplace_back(proto.tensor(), codec::ReadBox(proto));
    TDREDUCE_RETURN_IF_ERROR(CheckBox(box, slicer_->tensors()));
    bytes += box.box.elements() * SizeOf(slicer_->tensors()[box.tensor].dtype);
    if (bytes > codec::kMaxWireBytes) return Invalid("it asks for more than a message holds");
  }
  return absl::OkStatus();
}

absl::Status ComputeCall::ReceiveOutline(const v1::ResultOutline& outline) {
  if (outline_) return Invalid("it has two outlines");
  const codec::Payloads none;
  const auto allocate = [&](int64_t bytes) { return (*memory_)(bytes); };
  codec::ValueReader reader(none, allocate, /*elements_optional=*/true);
  TDREDUCE_ASSIGN_OR_RETURN(outline_,
                            ReadResults(outline.results(), outline.gradients(), form_, reader));
  return form_.validate_only ? absl::OkStatus() : sink_.Begin(*outline_);
}

absl::Status ComputeCall::ReceiveResults(const v1::Boxes& boxes, codec::Slices data) {
  codec::SliceReader reader(data);
  const auto read = [&](int64_t bytes, std::byte* to) { return reader.Copy(bytes, to); };
  for (const v1::Box& box : boxes.boxes()) {
    TDREDUCE_RETURN_IF_ERROR(sink_.WriteFrom({box.tensor(), codec::ReadBox(box)}, read));
  }
  return reader.Take(1).empty() ? absl::OkStatus() : Invalid("it has too many bytes for its boxes");
}

absl::Status ComputeCall::ReceiveSummary(codec::Slices bytes) {
  // Decoded anew, since the states of a partial must be copied to aligned memory.
  codec::Envelope<v1::ComputeResponse> response;
  TDREDUCE_RETURN_IF_ERROR(DecodeReply(bytes, *memory_, response));
  const v1::Summary& summary = response.message.summary();
  Reply reply{.metrics = ReadMetrics(summary.metrics()), .memory = memory_};
  if (form_.return_partial) {
    const auto allocate = [&](int64_t size) { return (*memory_)(size); };
    codec::ValueReader reader(response.payloads, allocate, form_.validate_only);
    TDREDUCE_RETURN_IF_ERROR(SetPartial(summary.partial(), reader, reply));
  } else if (!outline_) {
    return Invalid("it has no results");
  } else {
    if (!form_.validate_only) {
      TDREDUCE_ASSIGN_OR_RETURN(outline_, sink_.Finish());
    }
    SetResults(*std::move(outline_), form_, reply);
  }
  reply_ = std::move(reply);
  return absl::OkStatus();
}

}  // namespace sdk
}  // namespace tdreduce
