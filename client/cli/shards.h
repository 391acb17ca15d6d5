#pragma once

#include <string>
#include <vector>

#include "client/cpp/cutting/source.h"

namespace tdreduce::cli {

struct Shard {
  std::string name;  // Of its file.
  LazyValue value;
};

// Files that each hold one tensor, or all the same keys, are joined along dim 0. Files without a
// key in common make one dict. Anything between is refused, with the name of a file.
absl::StatusOr<LazyValue> JoinShards(const std::vector<Shard>& shards);

}  // namespace tdreduce::cli
