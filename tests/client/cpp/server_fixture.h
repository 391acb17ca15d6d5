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

// Spells all of a value but its elements: keys, batch sizes, dim names, dtypes and shapes.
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

enum class Place : uint8_t { kServer, kLocal };

inline auto EachPlace() { return ::testing::Values(Place::kServer, Place::kLocal); }

inline std::string PlaceName(const ::testing::TestParamInfo<Place>& info) {
  return info.param == Place::kServer ? "Server" : "Local";
}

// Runs each test with a client of a real server of its own, and with a local client.
class ClientFixture : public ::testing::TestWithParam<Place> {
 protected:
  explicit ClientFixture(std::vector<const char*> server_flags = {})
      : client_(GetParam() == Place::kLocal ? Client::Local().value()
                                            : server_.emplace(std::move(server_flags)).Connect()) {}

  std::optional<ServerProcess> server_;
  std::optional<Client> client_;
};

}  // namespace tdreduce
