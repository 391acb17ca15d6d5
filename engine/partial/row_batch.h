#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/partial/host.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// Rows of one leaf. The mask and the weights have its rank, and size 1 on dims where they repeat.
struct Rows {
  Tensor elements;
  std::optional<Tensor> mask;
  std::optional<Tensor> weights;
  int64_t offset = 0;  // Of the first row, in the whole leaf.

  int64_t count() const { return elements.shape[0]; }
  // What they take in a batch.
  int64_t bytes() const;
};

// Copies of rows that follow each other, which wait to be folded together.
class RowBatch {
 public:
  // An empty batch with room for `pieces` times these rows, which are at least one.
  static absl::StatusOr<RowBatch> Make(const Rows& like, int64_t pieces, AccumulatorHost& host);

  bool empty() const { return count_ == 0; }
  // Whether the rows have the form of ours, and are few enough to be worth a copy.
  bool Suits(const Rows& rows) const;
  bool HasRoomFor(const Rows& rows) const { return count_ + rows.count() <= room_.count(); }

  void Append(const Rows& rows);
  // Empties the batch. The rows last until the next Append.
  Rows Take();

 private:
  Rows room_;
  int64_t count_ = 0;
};

}  // namespace tdreduce
