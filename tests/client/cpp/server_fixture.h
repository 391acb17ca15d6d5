#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <vector>

#include "tests/client/cpp/server_process.h"

namespace tdreduce {

template <class T>
std::vector<T> Copy(const Value& value, const KeyPath& path = {}) {
  const std::span<const T> elements = Elements<T>(value, path).value();
  return {elements.begin(), elements.end()};
}

// A real server for each test, and a client of it.
class ServerFixture : public ::testing::Test {
 protected:
  const ServerProcess server_;
  std::optional<Client> client_ = server_.Connect();
};

}  // namespace tdreduce
