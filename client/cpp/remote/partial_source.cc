#include "client/cpp/remote/partial_source.h"

#include "client/cpp/partial_bytes.h"
#include "engine/support/status.h"
#include "proto/codec/slice_reader.h"

namespace tdreduce {
inline namespace sdk {

absl::StatusOr<PartialSource::Serialized> PartialSource::Load(int64_t number) const {
  Serialized serialized{.number = number};
  TDREDUCE_ASSIGN_OR_RETURN(serialized.partial, request_.load(number));
  TDREDUCE_ASSIGN_OR_RETURN(serialized.bytes, EncodePartial(serialized.partial.contents));
  return serialized;
}

absl::Status PartialSource::Measure() {
  // Partials beyond this many bytes are loaded again when the server asks for them.
  constexpr int64_t kMaxKeptBytes = 16 << 20;
  int64_t total = 0;
  for (int64_t number = 0; number < request_.count; ++number) {
    TDREDUCE_ASSIGN_OR_RETURN(Serialized serialized, Load(number));
    if (number == 0) reductions_ = std::ssize(serialized.partial.contents.reductions);
    const int64_t bytes = codec::TotalBytes(serialized.bytes.slices);
    tensors_.push_back({DType::kUInt8, {bytes}});
    total += bytes;
    if (total <= kMaxKeptBytes) kept_.push_back(std::move(serialized));
  }
  return absl::OkStatus();
}

absl::Status PartialSource::Read(const core::TensorBox& box, std::byte* elements) {
  const bool is_kept = box.tensor < std::ssize(kept_);
  if (!is_kept && (!latest_ || latest_->number != box.tensor)) {
    latest_.reset();
    TDREDUCE_ASSIGN_OR_RETURN(latest_, Load(box.tensor));
  }
  const codec::Slices bytes = (is_kept ? kept_[box.tensor] : *latest_).bytes.slices;
  if (codec::TotalBytes(bytes) != tensors_[box.tensor].bytes()) {
    return absl::DataLossError(absl::StrCat("partials[", box.tensor, "] changed during the call"));
  }
  codec::SliceReader reader(bytes);
  reader.Skip(static_cast<int>(box.box.start[0]));
  reader.Copy(box.box.shape[0], elements);
  return absl::OkStatus();
}

}  // namespace sdk
}  // namespace tdreduce
