#include "client/cli/formats/contents.h"

#include <algorithm>
#include <bit>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

static_assert(std::endian::native == std::endian::little, "Files are used where they lie.");

void AppendLeaves(const Value& value, KeyPath& path, std::vector<NamedTensor>& leaves) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    leaves.push_back({DottedName(path), tensor});
    return;
  }
  for (const Entry& entry : std::get<TensorDict>(value).entries) {
    path.push_back(entry.key);
    AppendLeaves(entry.value, path, leaves);
    path.pop_back();
  }
}

}  // namespace

absl::StatusOr<char*> Storage::Allocate(int64_t bytes) {
  auto* block = static_cast<char*>(std::malloc(std::max<int64_t>(bytes, 1)));
  if (block == nullptr) return TooLarge("not enough memory for ", bytes, " bytes");
  blocks_.emplace_back(block);
  return block;
}

absl::StatusOr<const void*> Storage::Aligned(std::string_view bytes, DType dtype) {
  if (reinterpret_cast<uintptr_t>(bytes.data()) % SizeOf(dtype) == 0) return bytes.data();
  TDREDUCE_ASSIGN_OR_RETURN(char* copy, Allocate(std::ssize(bytes)));
  std::ranges::copy(bytes, copy);
  return copy;
}

std::string DottedName(std::span<const std::string> path) { return absl::StrJoin(path, "."); }

std::vector<NamedTensor> Flatten(const Value& value) {
  KeyPath path;
  std::vector<NamedTensor> leaves;
  AppendLeaves(value, path, leaves);
  return leaves;
}

absl::Status CheckDistinctNames(std::span<const NamedTensor> leaves) {
  std::set<std::string_view> names;
  for (const NamedTensor& leaf : leaves) {
    if (!names.insert(leaf.name).second) {
      return Invalid("two tensors would be named ", Quote(leaf.name), "; .json keeps them apart");
    }
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::cli
