#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/tensor/text.h"
#include "tests/client/cpp/server_process.h"

namespace tdreduce {

template <class T>
std::vector<T> Copy(const Value& value, const KeyPath& path = {}) {
  const std::span<const T> elements = Elements<T>(value, path).value();
  return {elements.begin(), elements.end()};
}

// Keys, batch sizes, dim names, dtypes and shapes.
inline std::string LayoutText(const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    return DTypeName(tensor->dtype) + FormatShape(tensor->shape);
  }
  const auto& dict = std::get<TensorDict>(value);
  std::string text = "{" + FormatShape(dict.batch_size) + absl::StrJoin(dict.dim_names, ",");
  for (const Entry& entry : dict.entries) text += " " + entry.key + ":" + LayoutText(entry.value);
  return text + "}";
}

// The bytes of all leaves.
inline std::string BitsOf(const Value& value) {
  std::string bits;
  ForEachLeaf(value, [&](const Tensor& leaf) {
    bits.append(static_cast<const char*>(leaf.data), leaf.bytes());
  });
  return bits;
}

// A real server for each test, and a client of it.
class ServerFixture : public ::testing::Test {
 protected:
  const ServerProcess server_;
  std::optional<Client> client_ = server_.Connect();
};

}  // namespace tdreduce
