#include "engine/core/refusals.h"

#include <string_view>
#include <vector>

#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::core {
namespace {

// The server and the local clients all have this name for the setting.
constexpr const char* kSetting = ", which follows from max_memory_mb";

// Finds the result tensor that is most to blame for the size of a call.
class LargestLeaf {
 public:
  explicit LargestLeaf(std::span<const Result> results) {
    for (const Result& result : results) Visit(result, result.value);
  }

  std::string Describe() const {
    if (tensor_ == nullptr) return "";
    return absl::StrCat("result ", Quote(result_->name),
                        path_.empty() ? "" : ", " + FormatPath(path_), " has shape ",
                        FormatShape(tensor_->shape), " of ", DTypeName(tensor_->dtype), ": ");
  }

 private:
  void Visit(const Result& result, const Value& value) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      if (tensor_ != nullptr && tensor->bytes() <= tensor_->bytes()) return;
      tensor_ = tensor;
      result_ = &result;
      path_ = here_;
      return;
    }
    for (const Entry& entry : std::get<TensorDict>(value).entries) {
      here_.emplace_back(entry.key);
      Visit(result, entry.value);
      here_.pop_back();
    }
  }

  const Result* result_ = nullptr;
  const Tensor* tensor_ = nullptr;
  std::vector<std::string_view> path_;
  std::vector<std::string_view> here_;
};

}  // namespace

absl::Status CheckMemory(int64_t held_bytes, int64_t more_bytes, int64_t limit) {
  if (more_bytes <= limit - held_bytes) return absl::OkStatus();
  return TooLarge("the call needs at least ", static_cast<uint64_t>(more_bytes) + held_bytes,
                  " bytes of memory; the limit is ", limit, kSetting);
}

absl::Status CheckEstimate(int64_t held_bytes, const Estimate& estimate, int64_t limit) {
  if (estimate.memory_bytes <= limit - held_bytes) return absl::OkStatus();
  if (estimate.results.empty()) return CheckMemory(held_bytes, estimate.memory_bytes, limit);
  return TooLarge(DescribeLargest(estimate.results), "the call needs ",
                  static_cast<uint64_t>(estimate.memory_bytes) + held_bytes,
                  " bytes of memory; the limit is ", limit, kSetting);
}

std::string DescribeLargest(std::span<const Result> results) {
  return LargestLeaf(results).Describe();
}

absl::Status BlameQuantiles(const absl::Status& status, int64_t held_bytes) {
  if (!absl::IsResourceExhausted(status) || held_bytes == 0) return status;
  return Within(absl::StrCat("a stream is read only once, so an exact quantile or median holds ",
                             "all its data, and ", held_bytes, " bytes have come. Set approx, ",
                             "or give an array or a file, which can be read again"),
                status);
}

}  // namespace tdreduce::core
