#include "tdreduce/text_keys.h"

#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {
inline namespace sdk {

absl::StatusOr<std::vector<std::string>> TextsOf(const Tensor& keys) {
  if (keys.dtype != DType::kUInt8 || keys.shape.size() != 2) {
    return Invalid("the keys are ", DTypeName(keys.dtype), " of shape ", FormatShape(keys.shape),
                   "; texts are uint8 with two dims");
  }
  if (keys.data == nullptr && keys.elements() > 0) {
    return absl::FailedPreconditionError("the keys have a shape but no elements");
  }
  std::vector<std::string> texts;
  const int64_t width = keys.shape[1];
  for (int64_t row = 0; row < keys.shape[0]; ++row) {
    const std::string_view padded(static_cast<const char*>(keys.data) + row * width, width);
    texts.emplace_back(padded.substr(0, padded.find_last_not_of('\0') + 1));
  }
  return texts;
}

}  // namespace sdk
}  // namespace tdreduce
