#include "client/cli/formats/contents.h"

#include <algorithm>
#include <bit>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

static_assert(std::endian::native == std::endian::little, "Elements are written as they lie.");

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

void AddLeaf(std::string key, std::shared_ptr<Source> source, LazyValue& dict) {
  std::get<TensorDict>(dict.layout)
      .entries.push_back({std::move(key), Tensor{source->dtype(), source->shape()}});
  dict.sources.push_back(std::move(source));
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
