#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

namespace tdreduce::fuzz {

// Owns aligned blocks of exactly the sizes asked for, so that ASan sees any overrun.
class Blocks {
 public:
  static constexpr size_t kAlignment = 64;

  std::byte* Allocate(int64_t bytes, uint8_t fill = 0xFF) {
    void* const block = operator new (bytes, std::align_val_t{kAlignment});
    return blocks_.emplace_back(static_cast<std::byte*>(std::memset(block, fill, bytes))).get();
  }

 private:
  struct Delete {
    void operator()(std::byte* block) const {
      operator delete (block, std::align_val_t{kAlignment});
    }
  };
  std::vector<std::unique_ptr<std::byte, Delete>> blocks_;
};

}  // namespace tdreduce::fuzz
