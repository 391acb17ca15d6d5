#include "engine/tensor/layout.h"

#include <algorithm>

namespace tdreduce {

Layout MakeLayout(std::span<const int64_t> shape, DimSet reduced) {
  Layout layout;
  const Runs* inner_neighbour = nullptr;
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1) continue;
    Runs& runs = HasDim(reduced, dim) ? layout.reduced : layout.kept;
    if (&runs != inner_neighbour) runs.push_back({1, stride});
    runs.back().size *= shape[dim];
    (HasDim(reduced, dim) ? layout.samples : layout.cells) *= shape[dim];
    stride *= shape[dim];
    inner_neighbour = &runs;
  }
  for (Runs* runs : {&layout.kept, &layout.reduced}) {
    if (stride == 0) runs->clear();
    std::reverse(runs->begin(), runs->end());
  }
  return layout;
}

}  // namespace tdreduce
