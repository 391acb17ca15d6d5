#include "engine/core/tiling/uploads.h"

namespace tdreduce::core {

void Uploads::Add(const Buffer& buffer, const Window& window, const std::byte* elements) {
  Copy& copy = copies_.emplace_front(Copy{.buffer = {buffer.dtype, window.elements()}});
  copy.elements.assign(elements, elements + copy.buffer.bytes());
  copy.buffer.data = copy.elements.data();
  const graph::ArrayId array = batch_.AddLoad(copy.buffer, Window::Whole(window.elements()));
  batch_.Store(batch_.Want(array, buffer.dtype), buffer, window);
}

}  // namespace tdreduce::core
