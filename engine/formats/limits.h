#pragma once

#include <cstdint>

// The most that the files of one call may ask of the readers. docs/files.md lists them.
namespace tdreduce::formats {

inline constexpr int64_t kMaxFiles = 250'000;
inline constexpr int64_t kMaxOpenFiles = 16;
// Names in all the folders that are listed, whether a glob matches them or not.
inline constexpr int64_t kMaxListedNames = 1'000'000;
inline constexpr int64_t kMaxPathBytes = 4096;
// The safetensors format's own limit on a header. It also bounds TensorDict metadata and a zip
// archive's directory.
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;
// JSON is held in memory, where it takes many times its size.
inline constexpr int64_t kMaxJsonBytes = int64_t{4} << 30;
// Deflate cannot do better: it spends at least two bits on a run of 258 bytes.
inline constexpr int64_t kMaxExpansion = 1032;

// A reader's working memory has this size, unless it is borrowed from the Budget.
inline constexpr int64_t kBlockBytes = 256 << 10;

}  // namespace tdreduce::formats
