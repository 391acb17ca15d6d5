#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "tdreduce/dtype.h"

namespace tdreduce {

using Shape = absl::InlinedVector<int64_t, 4>;

// The keys that lead from the root of a dict to a leaf or a nested dict.
using KeyPath = std::vector<std::string>;

struct LazyElements;

// A view of row-major elements that someone else owns, aligned to the element size. `data` is null
// where only the shape and dtype are known.
struct Tensor {
  DType dtype = DType::kFloat32;
  Shape shape;
  const void* data = nullptr;
  // Callers leave it null. The engine sets it while it reads the elements piece by piece.
  LazyElements* lazy = nullptr;

  int64_t elements() const {
    int64_t product = 1;
    for (const int64_t size : shape) product *= size;
    return product;
  }
  int64_t bytes() const { return elements() * SizeOf(dtype); }
};

struct Entry;

// Ordered entries whose shapes all begin with `batch_size`.
struct TensorDict {
  Shape batch_size;
  std::vector<std::string> dim_names;  // Empty, or one per batch dim with "" for no name.
  std::vector<Entry> entries;
};

using Value = std::variant<Tensor, TensorDict>;

struct Entry {
  std::string key;
  Value value;
};

// Calls `visit(tensor)` for each leaf of a Value or const Value, depth first in entry order.
template <class ValueT, class Visitor>
void ForEachLeaf(ValueT& value, Visitor&& visit) {
  if (auto* tensor = std::get_if<Tensor>(&value)) {
    visit(*tensor);
    return;
  }
  for (auto& entry : std::get<TensorDict>(value).entries) ForEachLeaf(entry.value, visit);
}

}  // namespace tdreduce
