#include "server/handlers/results.h"

#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/tensor/text.h"

namespace tdreduce::server {
namespace {

// Room in a reply for the tags and lengths around each result.
constexpr int64_t kResultBytes = 16;

// Finds the result tensor that is most to blame for the size of a reply.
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

codec::WriteCost CostOfReply(std::span<const Result> results, codec::Form form,
                             bool with_elements) {
  codec::WriteCost total{.wire_bytes = kMetricsBytes};
  for (const Result& result : results) {
    const codec::WriteCost cost = codec::CostOfWriting(result.value, form, with_elements);
    total.wire_bytes += kResultBytes + std::ssize(result.name) + cost.wire_bytes;
    total.memory_bytes += cost.memory_bytes;
  }
  return total;
}

std::string DescribeLargest(std::span<const Result> results) {
  return LargestLeaf(results).Describe();
}

}  // namespace tdreduce::server
