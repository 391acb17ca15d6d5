#include "client/cli/output/report.h"

#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/output/table.h"
#include "engine/formats/json.h"
#include "engine/tensor/element.h"

namespace tdreduce::cli {
namespace {

constexpr size_t kBriefCharacters = 56;

void AppendLists(const Tensor& tensor, size_t dim, int64_t& index, std::string& text) {
  if (dim == tensor.shape.size()) {
    text += BriefElement(tensor, index++);
    return;
  }
  text += '[';
  for (int64_t i = 0; i < tensor.shape[dim]; ++i) {
    if (i > 0) text += ", ";
    if (text.size() >= kBriefCharacters) {
      text += "...";
      break;
    }
    AppendLists(tensor, dim + 1, index, text);
  }
  text += ']';
}

const char* Explanation(FallbackReason reason) {
  switch (reason) {
    case FallbackReason::kOutOfMemory:
      return "the GPU is out of memory";
    case FallbackReason::kDeviceFault:
      return "the GPU failed";
    default:
      return "the GPU is out of use";
  }
}

}  // namespace

std::string BriefElement(const Tensor& tensor, int64_t index) {
  const auto value = LoadElement<double>(tensor.dtype, tensor.data, index);
  return IsFloat(tensor.dtype) && std::isfinite(value) ? absl::StrFormat("%.6g", value)
                                                       : formats::JsonElement(tensor, index);
}

std::string BriefValues(const Tensor& tensor) {
  if (tensor.shape.empty()) return formats::JsonElement(tensor, 0);
  std::string text;
  int64_t index = 0;
  AppendLists(tensor, 0, index, text);
  return text;
}

std::string ByteSize(int64_t bytes) {
  auto size = static_cast<double>(bytes);
  const char* unit = "bytes";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (size < 1024) break;
    size /= 1024;
    unit = larger;
  }
  return absl::StrFormat("%.4g %s", size, unit);
}

void ReportDevice(const Metrics& metrics, bool json) {
  std::string line = absl::StrCat("device: ", DeviceName(metrics.device));
  if (metrics.fallback_reason != FallbackReason::kNone) {
    absl::StrAppend(&line, " (fallback: ", Explanation(metrics.fallback_reason), ": ",
                    Printable(metrics.fallback_detail), ")");
  } else if (json) {
    return;
  }
  (json ? std::cerr : std::cout) << line << '\n';
}

}  // namespace tdreduce::cli
