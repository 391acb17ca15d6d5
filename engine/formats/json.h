#pragma once

#include <map>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/contents.h"

// JSON in which objects are dicts, and nested lists or single numbers are tensors.
namespace tdreduce::formats {

// How objects of objects are read. The second and third are pandas' names.
enum class Orient : uint8_t {
  kDetect,        // Keys that are numbers or dates label rows. What is in doubt is refused.
  kColumns,       // {column: {row: value}}
  kIndex,         // {row: {column: value}}
  kKeys,          // Every object is a dict.
  kDetectOrKeys,  // As kDetect, but what is in doubt is a dict.
  kUnlabelled,    // As kKeys, but pandas' "split" and "table" are still tables.
};

constexpr bool IsDetected(Orient orient) {
  return orient == Orient::kDetect || orient == Orient::kDetectOrKeys;
}

struct TableOptions {
  Orient orient = Orient::kDetect;
  // Paths that are known to be keys, if any. An object with such a member is never detected as
  // rows.
  KeyFilter is_key = nullptr;
};

// The labels along dim 0 of each tensor that has them. Columns with equal labels may share them.
using Labels = std::vector<std::string>;
using RowLabels = std::map<KeyPath, std::shared_ptr<const Labels>>;

// Writes NaN and Infinity as Python does, and floats so that they read back exactly.
absl::Status WriteJson(const Value& value, std::ostream& out);

// The text as a JSON string, with its quotes. It is all printable ASCII, as Python writes it.
std::string JsonString(std::string_view text);

// One element as WriteJson spells it.
std::string JsonElement(const Tensor& tensor, int64_t index);

}  // namespace tdreduce::formats
