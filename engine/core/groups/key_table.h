#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/context.h"

namespace tdreduce::core {

// A hash table that numbers distinct keys as they first come. A key is one number of any dtype, or
// `width` integers that compare like the letters of a word. All NaNs are one key, below the others.
class KeyTable {
 public:
  static constexpr int64_t kMaxBytes = 8192;  // Of one key.
  static constexpr int64_t kMaxKeys = INT32_MAX;
  static constexpr int32_t kAbsent = -1;

  // It takes its memory from the host, for as long as it exists.
  KeyTable(DType dtype, int64_t width, Host& host);
  KeyTable(const KeyTable&) = delete;
  KeyTable& operator=(const KeyTable&) = delete;
  ~KeyTable() { host_.Release(reserved_bytes_); }

  int64_t size() const { return std::ssize(keys_) / words_ - 1; }

  // Writes the number of each key, or kAbsent, and returns whether it has found them all. Several
  // threads may call it at once.
  bool Find(const std::byte* keys, std::span<int32_t> numbers) const;
  // Gives a number to those of the keys that have kAbsent.
  absl::Status Insert(const std::byte* keys, std::span<int32_t> numbers);

  // Writes all keys in ascending order, and returns the place of each number among them.
  std::vector<int32_t> Sort(std::byte* sorted) const;

 private:
  void Load(const std::byte* keys, int64_t count, uint64_t* words) const;
  // `words` equals `words_`. Where that is 1 it comes as a compile-time constant, for a faster
  // loop.
  template <class Words>
  bool FindLoaded(const uint64_t* keys, Words words, std::span<int32_t> numbers) const;
  // The slot that has the key, or the empty one where it belongs.
  template <class Words>
  size_t Probe(const uint64_t* key, Words words) const;
  absl::Status Grow();

  const DType dtype_;
  const int64_t width_;
  const int64_t bytes_;  // Of a key as it is given,
  const int64_t words_;  // and as it is kept.
  Host& host_;
  // 0 for an empty slot, and otherwise a place in `keys_`. Small slots stay in cache for longer.
  std::vector<uint32_t> slots_ = {0};
  std::vector<uint64_t> keys_;  // Place 0 holds no key, so a key's number is its place less 1.
  int64_t capacity_ = 0;
  int64_t reserved_bytes_ = 0;
};

}  // namespace tdreduce::core
