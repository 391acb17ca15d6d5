#pragma once

#include <algorithm>
#include <cstdint>

#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {

// Every server takes a message with this many bytes of tensors.
inline constexpr int64_t kAlwaysFitsBytes = 896 << 10;

// For one reduction and one element of a result: the most that a partial has, which is for var, and
// what the server holds while it folds a stream, which is that twice and a little besides.
inline constexpr int64_t kSentStateBytes = 48;
inline constexpr int64_t kHeldStateBytes = 100;

// How many bytes of tensors to put in one message, in either direction.
struct Budget {
  explicit Budget(const Limits& limits)
      : memory(limits.max_memory_bytes),
        most(std::min(limits.max_message_bytes / 8 * 7, memory / 8)),
        large(std::min<int64_t>(most, 32 << 20)),
        chunk(std::min<int64_t>(most, 4 << 20)) {}

  // What a leaf counts as beside its elements: more than it takes on the wire, since the server
  // needs memory to plan for it.
  static int64_t PerLeaf(int64_t reductions) { return 256 * (3 + reductions); }

  int64_t memory;  // The server's for one call.
  int64_t most;    // Where smaller pieces are not possible.
  int64_t large;   // Where they would cost more.
  int64_t chunk;   // What moves fastest.
};

}  // namespace sdk
}  // namespace tdreduce
