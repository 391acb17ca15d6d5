#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/formats/tensor_reader.h"
#include "tdreduce/tensor.h"

// What the readers and writers of all formats share.
namespace tdreduce::formats {

// The key type of text, as dataset/keys.h explains, and the most bytes that such a key may take.
inline constexpr char kTextKeys[] = "text";
inline constexpr int64_t kMaxTextKeyBytes = 8192;

// Tells a reader which leaves to load. The others may hold what it would refuse, such as text.
using KeyFilter = std::function<bool(const KeyPath&)>;

// A wanted key that holds no supported tensor.
struct Skipped {
  KeyPath path;
  std::string reason;      // Such as "holds text, not numbers".
  std::string place = {};  // In text, such as "line 3, column 14". Only the first few have one.
  // False for an entry that its TensorDict declares to be no tensor, which reductions pass over.
  bool is_error = true;
};

using Metadata = std::map<std::string, std::string>;

// Appends an entry to a dict.
void AddLeaf(std::string key, std::shared_ptr<TensorReader> reader, LazyValue& dict);

// The keys joined by dots, as checkpoints name their tensors.
std::string DottedName(std::span<const std::string> path);

bool IsUtf8(std::string_view text);

struct NamedLeaf {
  std::string name;
  const Tensor* tensor;
};

// The leaves in order, under their dotted names.
std::vector<NamedLeaf> Flatten(const Value& value);

// The path of each leaf, in order.
std::vector<KeyPath> LeafPaths(const Value& value);

// For formats without nesting, where the keys "a.b" and (a, b) would overwrite each other.
absl::Status CheckDistinctNames(std::span<const NamedLeaf> leaves);

// A file that is a header and then the elements of its leaves, as they lie in memory.
struct Placement {
  std::string header;
  std::vector<int64_t> offsets;  // Of each leaf, from the end of the header.
};

inline std::string_view BytesOf(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data), static_cast<size_t>(tensor.bytes())};
}

}  // namespace tdreduce::formats
