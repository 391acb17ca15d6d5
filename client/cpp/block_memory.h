#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {

// Aligned blocks that are freed together, such as those that a reply points into.
class BlockMemory {
 public:
  absl::StatusOr<std::byte*> operator()(int64_t bytes) {
    auto* block = static_cast<std::byte*>(operator new(bytes, kAlignment, std::nothrow));
    if (block == nullptr) return TooLarge("not enough memory for ", bytes, " bytes");
    blocks_.emplace_back(block);
    return block;
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(std::byte* block) const { operator delete(block, kAlignment); }
  };
  std::vector<std::unique_ptr<std::byte, Free>> blocks_;
};

}  // namespace sdk
}  // namespace tdreduce
