#include "engine/formats/contents.h"

#include <bit>
#include <set>

#include "absl/strings/str_join.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "rapidjson/encodings.h"
#include "rapidjson/memorystream.h"

namespace tdreduce::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "Elements are written as they lie.");

// Calls `visit(path, tensor)` for each leaf.
template <class Visitor>
void ForEachPath(const Value& value, KeyPath& path, const Visitor& visit) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return visit(path, *tensor);
  for (const Entry& entry : std::get<TensorDict>(value).entries) {
    path.push_back(entry.key);
    ForEachPath(entry.value, path, visit);
    path.pop_back();
  }
}

}  // namespace

void AddLeaf(std::string key, std::shared_ptr<TensorReader> reader, LazyValue& dict) {
  std::get<TensorDict>(dict.layout)
      .entries.push_back({std::move(key), Tensor{reader->dtype(), reader->shape()}});
  dict.readers.push_back(std::move(reader));
}

std::string DottedName(std::span<const std::string> path) { return absl::StrJoin(path, "."); }

bool IsUtf8(std::string_view text) {
  rapidjson::MemoryStream bytes(text.data(), text.size());
  for (unsigned point = 0; bytes.Tell() < text.size();) {
    if (!rapidjson::UTF8<>::Decode(bytes, &point)) return false;
  }
  return true;
}

std::vector<NamedLeaf> Flatten(const Value& value) {
  KeyPath root;
  std::vector<NamedLeaf> leaves;
  ForEachPath(value, root, [&](const KeyPath& path, const Tensor& tensor) {
    leaves.push_back({DottedName(path), &tensor});
  });
  return leaves;
}

std::vector<KeyPath> LeafPaths(const Value& value) {
  KeyPath root;
  std::vector<KeyPath> paths;
  ForEachPath(value, root, [&](const KeyPath& path, const Tensor&) { paths.push_back(path); });
  return paths;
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

}  // namespace tdreduce::formats
