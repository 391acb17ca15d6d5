#include "engine/tensor/text.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tdreduce {
namespace {

// gRPC carries error text in a trailer, which clients cap at 8 KiB.
constexpr size_t kMaxQuotedBytes = 64;
constexpr size_t kMaxPathKeys = 6;
constexpr size_t kMaxShapeDims = 32;

}  // namespace

std::string Quote(std::string_view text) {
  size_t kept = std::min(text.size(), kMaxQuotedBytes);
  // Cut between characters, not inside one.
  while (kept > 0 && kept < text.size() && (text[kept] & 0xC0) == 0x80) --kept;
  return absl::StrCat("\"", absl::Utf8SafeCEscape(std::string(text.substr(0, kept))),
                      kept < text.size() ? "\"..." : "\"");
}

std::string FormatShape(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape.first(std::min(shape.size(), kMaxShapeDims)), ", "),
                      shape.size() > kMaxShapeDims ? ", ...]" : "]");
}

std::string FormatPosition(const Shape& shape, int64_t flat) {
  Shape position = shape;
  for (size_t dim = shape.size(); dim-- > 0; flat /= shape[dim]) position[dim] = flat % shape[dim];
  return FormatShape(position);
}

std::string FormatPath(std::span<const std::string_view> path) {
  if (path.empty()) return "the input";
  const std::span shown = path.last(std::min(path.size(), kMaxPathKeys));
  const auto quote = [](std::string* out, std::string_view key) { out->append(Quote(key)); };
  return absl::StrCat(shown.size() < path.size() ? "key ..." : "key ",
                      absl::StrJoin(shown, ".", quote));
}

std::string FormatPath(const KeyPath& path) {
  return FormatPath(std::vector<std::string_view>(path.begin(), path.end()));
}

}  // namespace tdreduce
