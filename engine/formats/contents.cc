#include "engine/formats/contents.h"

#include <bit>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

static_assert(std::endian::native == std::endian::little, "Elements are written as they lie.");

void AppendLeaves(const Value& value, KeyPath& path, std::vector<NamedLeaf>& leaves) {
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

void AddLeaf(std::string key, std::shared_ptr<Source> source, LazyValue& dict) {
  std::get<TensorDict>(dict.layout)
      .entries.push_back({std::move(key), Tensor{source->dtype(), source->shape()}});
  dict.sources.push_back(std::move(source));
}

std::string DottedName(std::span<const std::string> path) { return absl::StrJoin(path, "."); }

std::vector<NamedLeaf> Flatten(const Value& value) {
  KeyPath path;
  std::vector<NamedLeaf> leaves;
  AppendLeaves(value, path, leaves);
  return leaves;
}

absl::Status CheckDistinctNames(std::span<const NamedLeaf> leaves) {
  std::set<std::string_view> names;
  for (const NamedLeaf& leaf : leaves) {
    if (!names.insert(leaf.name).second) {
      return Invalid("two tensors would be named ", Quote(leaf.name), "; .json keeps them apart");
    }
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::cli
