#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "engine/partial/host.h"
#include "engine/partial/rows.h"

namespace tdreduce {

// Copies of rows that follow each other, which wait to be folded together.
class RowBatch {
 public:
  // An empty batch with room for `pieces` times the rows of `like`, which has at least one. It
  // takes its memory with the first Append.
  RowBatch(const Rows& like, int64_t pieces);

  bool empty() const { return count_ == 0; }
  // Whether the rows have the form of ours, and are few enough to be worth a copy.
  bool Suits(const Rows& rows) const;
  bool HasRoomFor(const Rows& rows) const { return count_ + rows.count() <= max_count_; }

  // Copies rows that are in memory, and that it Suits and HasRoomFor. A mask or weights that repeat
  // along dim 0 are written out for each row.
  absl::Status Append(const Rows& rows, AccumulatorHost& host);
  // Returns all its rows and empties the batch. They last until the next Append.
  Rows Take();

 private:
  absl::Status Allocate(AccumulatorHost& host);

  Rows room_;
  int64_t max_count_;
  int64_t count_ = 0;
};

}  // namespace tdreduce
