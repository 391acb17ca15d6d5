#pragma once

#include <cstddef>
#include <forward_list>
#include <vector>

#include "engine/core/tiling/batch.h"

namespace tdreduce::core {

// Windows of resident buffers that the host has computed, as from merged states. They are kept
// until a batch of their own copies them to the GPU.
class Uploads {
 public:
  void Add(const Buffer& buffer, const Window& window, const std::byte* elements);

  Batch& batch() { return batch_; }

 private:
  struct Copy {
    std::vector<std::byte> elements;
    Buffer buffer;
  };

  std::forward_list<Copy> copies_;
  Batch batch_;
};

}  // namespace tdreduce::core
