#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tdreduce/tensor.h"

namespace tdreduce {
inline namespace sdk {

// Files under the server's --data_root, which it reads by itself. This mirrors the message Files of
// proto/tdreduce/v1/tensor.proto, which gives the meaning of every field.
struct ServerPath {
  enum class Joining : uint8_t { kAuto, kConcat, kStack };
  enum class Orient : uint8_t { kDetect, kColumns, kIndex, kKeys };

  std::vector<std::string> paths;  // Files, folders or globs, relative to the root.
  std::vector<std::string> select = {};
  std::vector<std::string> exclude = {};
  KeyPath key = {};
  Joining joining = Joining::kAuto;
  Orient orient = Orient::kDetect;
  std::optional<int64_t> batch_dims = std::nullopt;
  bool skip_unreadable = false;
  bool widen_floats = false;
  std::optional<uint32_t> outline_checksum = std::nullopt;
  std::vector<int64_t> omitted_entries = {};
  bool as_keys = false;
};

// The arguments of a call that lie on the server. Each takes the place of its namesake, whose
// value is then not looked at.
struct ServerArguments {
  std::optional<ServerPath> input = std::nullopt;
  std::optional<ServerPath> mask = std::nullopt;
  std::optional<ServerPath> weights = std::nullopt;
  std::optional<ServerPath> reset = std::nullopt;
  std::optional<ServerPath> index = std::nullopt;
  std::optional<ServerPath> src = std::nullopt;
  std::map<std::string, ServerPath> graph_inputs = {};  // By their names.

  bool empty() const {
    return !input && !mask && !weights && !reset && !index && !src && graph_inputs.empty();
  }
};

// What a ServerPath holds.
struct FilesOutline {
  struct Unreadable {
    KeyPath key;
    std::string reason;
  };

  Value value;  // Its tensors have no `data`.
  uint32_t checksum = 0;
  std::vector<Unreadable> unreadable = {};
  std::string key_type = {};
};

}  // namespace sdk
}  // namespace tdreduce
