#pragma once

#include <google/protobuf/io/zero_copy_stream.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace tdreduce::codec {

// The bytes of one message, in pieces of any size and alignment.
using Slices = std::span<const std::string_view>;

inline int64_t TotalBytes(Slices slices) {
  int64_t total = 0;
  for (const std::string_view slice : slices) total += std::ssize(slice);
  return total;
}

// Presents slices of under 2 GiB in all as a Protobuf stream.
class SliceReader final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit SliceReader(Slices slices) : rest_(slices) {}

  bool Next(const void** data, int* size) override {
    if (!Refill()) return false;
    *data = unread_.data();
    *size = static_cast<int>(unread_.size());
    Advance(*size);
    return true;
  }

  void BackUp(int count) override {
    unread_ = {unread_.data() - count, unread_.size() + count};
    position_ -= count;
  }

  bool Skip(int count) override {
    while (count > 0 && Refill()) {
      const int step = std::min(count, static_cast<int>(unread_.size()));
      Advance(step);
      count -= step;
    }
    return count == 0;
  }

  int64_t ByteCount() const override { return position_; }

  // Up to `most` of the next bytes, as far as they lie in one slice. Empty only at the end.
  std::string_view Take(int64_t most) {
    Refill();
    const std::string_view bytes = unread_.substr(0, most);
    Advance(static_cast<int>(bytes.size()));
    return bytes;
  }

  // Copies the next `count` bytes, and returns whether there were that many.
  bool Copy(int64_t count, void* to) {
    for (auto* out = static_cast<char*>(to); count > 0;) {
      const std::string_view bytes = Take(count);
      if (bytes.empty()) return false;
      std::memcpy(out, bytes.data(), bytes.size());  // GCC 12's ranges::copy goes byte by byte.
      out += bytes.size();
      count -= std::ssize(bytes);
    }
    return true;
  }

 private:
  bool Refill() {
    for (; unread_.empty() && !rest_.empty(); rest_ = rest_.subspan(1)) unread_ = rest_.front();
    return !unread_.empty();
  }

  void Advance(int count) {
    unread_.remove_prefix(count);
    position_ += count;
  }

  Slices rest_;
  std::string_view unread_;
  int64_t position_ = 0;
};

}  // namespace tdreduce::codec
