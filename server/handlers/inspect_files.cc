#include "server/handlers/inspect_files.h"

#include <memory>

#include "absl/strings/escaping.h"
#include "engine/support/status.h"
#include "proto/codec/protobuf_versions.h"
#include "proto/codec/values.h"
#include "server/handlers/file_inputs.h"

namespace tdreduce::server {
namespace {

// A member of an archive may have any name, and clients refuse a string that is not UTF-8.
std::string AsUtf8(const std::string& text) {
  return codec::IsUtf8(text) ? text : absl::CHexEscape(text);
}

}  // namespace

absl::Status InspectFiles(Call& call, const codec::Envelope<v1::InspectFilesRequest>& request,
                          codec::Envelope<v1::InspectFilesResponse>& response) {
  const v1::Files& files = request.message.files();
  TDREDUCE_ASSIGN_OR_RETURN(const std::unique_ptr<FileInputs> inputs, FileInputs::Make(call));
  TDREDUCE_ASSIGN_OR_RETURN(Value outline, inputs->Open(files, FileInputs::Use::kInput));
  ForEachLeaf(outline, [](Tensor& leaf) { leaf.data = nullptr; });
  TDREDUCE_ASSIGN_OR_RETURN(const FileInputs::Details details, inputs->DetailsOf(files));
  TDREDUCE_RETURN_IF_ERROR(inputs->Conclude(absl::OkStatus()));

  v1::InspectFilesResponse& reply = response.message;
  TDREDUCE_RETURN_IF_ERROR(call.host.Reserve(
      codec::CostOfWriting(outline, codec::Form::kBytes, /*with_elements=*/false).memory_bytes,
      Lifetime::kCall));
  codec::WriteValue(outline, codec::Form::kBytes, *reply.mutable_outline(), response.payloads);
  if (files.key().empty()) reply.set_outline_checksum(details.outline_checksum);
  reply.set_key_type(details.key_type);
  for (const formats::Skipped& skipped : details.unreadable) {
    if (!skipped.is_error) continue;  // Its TensorDict declares it to be no tensor.
    v1::UnreadableEntry& entry = *reply.add_unreadable();
    for (const std::string& key : skipped.path) entry.add_key(AsUtf8(key));
    entry.set_reason(AsUtf8(skipped.reason));
    // It is held three times: in the message, serialized, and in the framing.
    TDREDUCE_RETURN_IF_ERROR(call.host.Reserve(3 * entry.SpaceUsedLong(), Lifetime::kCall));
  }
  const auto bytes = static_cast<int64_t>(reply.ByteSizeLong());
  if (bytes <= call.limits.max_message_bytes) return absl::OkStatus();
  return TooLarge("the outline has ", bytes, " bytes; the limit is ", call.limits.max_message_bytes,
                  ". Select fewer keys");
}

}  // namespace tdreduce::server
