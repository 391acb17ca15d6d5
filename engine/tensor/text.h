#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tdreduce/tensor.h"

// How shapes and callers' text appear in error messages.
namespace tdreduce {

// The text in double quotes, with control characters escaped, cut short after 64 bytes.
std::string Quote(std::string_view text);

// Such as "[3, 4]".
std::string FormatShape(std::span<const int64_t> shape);

// The coordinates of a shape's `flat`-th element, such as "[2, 0]".
std::string FormatPosition(const Shape& shape, int64_t flat);

// Such as `key "obs"."pixels"`, or "the input" for the empty path.
std::string FormatPath(std::span<const std::string_view> path);
std::string FormatPath(const KeyPath& path);

}  // namespace tdreduce
