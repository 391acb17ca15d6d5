#pragma once

#include <cstdint>

// The most that one request may hold, whatever the server's memory.
namespace tdreduce {

inline constexpr int64_t kMaxRank = 32;
// Protobuf parsers stop at 100 nested messages, and a level of dicts costs three.
inline constexpr int64_t kMaxDepth = 32;
inline constexpr int64_t kMaxEntries = 250'000;
inline constexpr int64_t kMaxResultEntries = 2'000'000;
inline constexpr int64_t kMaxResultKeyBytes = int64_t{256} << 20;
inline constexpr int64_t kMaxKeyBytes = 1024;
inline constexpr int64_t kMaxReductions = 1024;
inline constexpr int64_t kMaxNodes = 10'000;
inline constexpr int64_t kMaxQuantiles = 10'001;
inline constexpr int64_t kMaxBins = 1 << 24;  // So a float32 holds every bin's number exactly.
inline constexpr int64_t kMaxTopK = 1 << 24;
inline constexpr int64_t kMaxVariables = 1 << 15;  // Their covariance has a state of 4 GiB.
// For one tensor, all inputs or all outputs. Counts stay exact in a double, and sums of sizes
// cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 52;

}  // namespace tdreduce
