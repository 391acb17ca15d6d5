#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/partial/host.h"
#include "engine/tensor/box.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// Rows of one leaf. The mask and the weights have its rank, and size 1 on dims where they repeat.
struct Rows {
  Tensor elements;
  std::optional<Tensor> mask;
  std::optional<Tensor> weights;
  int64_t offset = 0;                          // Of the first row, in the whole leaf.
  absl::InlinedVector<SharedBlock, 1> memory;  // Of those tensors that are copies.

  int64_t count() const { return elements.shape[0]; }
  bool in_memory() const;
};

// Calls `visit` for each tensor of the first Rows, with the same tensor of the others.
template <class Visitor, class First, class... Others>
void VisitTensors(Visitor visit, First& first, Others&... others) {
  visit(first.elements, others.elements...);
  if (first.mask) visit(*first.mask, *others.mask...);
  if (first.weights) visit(*first.weights, *others.weights...);
}

// A box of rows that are in memory. It is a view where that is possible, and otherwise a copy.
absl::StatusOr<Rows> CropRows(const Rows& rows, const Box& box, AccumulatorHost& host);

// Gives the rows of one chunk copies of their tensors, which outlast the chunk.
class RowCopier {
 public:
  explicit RowCopier(AccumulatorHost& host) : host_(host) {}

  // Points the tensors at their copies, which have no contents until Copy.
  absl::Status Add(Rows& rows, bool with_weights);
  absl::Status Copy() { return host_.Copy(copies_); }

 private:
  absl::Status Add(Tensor& tensor, Rows& owner);

  AccumulatorHost& host_;
  std::vector<TensorCopy> copies_;
  // By the original and its size, since leaves may share a mask or weights.
  absl::flat_hash_map<std::pair<const void*, int64_t>, SharedBlock> blocks_;
};

}  // namespace tdreduce
