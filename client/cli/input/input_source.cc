#include "client/cli/input/input_source.h"

#include <algorithm>
#include <utility>

#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

int64_t BytesIn(const formats::TensorReader& reader) {
  return ElementsOf(reader.shape()) * SizeOf(reader.dtype());
}

}  // namespace

void InputSource::Add(const formats::LazyValue& value, bool is_operand) {
  for (const std::shared_ptr<formats::TensorReader>& reader : value.readers) {
    entries_.push_back({reader, is_operand});
    if (!is_operand) total_bytes_ += BytesIn(*reader);
  }
}

absl::Status InputSource::Read(const core::TensorBox& box, std::byte* elements) {
  Entry& entry = entries_[box.tensor];
  formats::TensorReader& reader = *entry.reader;
  if (read_bytes_ == 0) progress_(0, total_bytes_);
  TDREDUCE_RETURN_IF_ERROR(reader.Read(box.box, reinterpret_cast<char*>(elements)));

  const int64_t bytes = box.box.elements() * SizeOf(reader.dtype());
  const int64_t before = std::exchange(entry.read_bytes, entry.read_bytes + bytes);
  if (entry.is_operand) return absl::OkStatus();
  const auto in_whole_passes = [&](int64_t read) {
    return RoundUp(std::max<int64_t>(read, 1), BytesIn(reader));
  };
  read_bytes_ += bytes;
  total_bytes_ += in_whole_passes(entry.read_bytes) - in_whole_passes(before);
  progress_(read_bytes_, total_bytes_);
  return absl::OkStatus();
}

}  // namespace tdreduce::cli
