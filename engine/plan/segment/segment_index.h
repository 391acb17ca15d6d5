#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/program.h"
#include "engine/support/reserve.h"
#include "tdreduce/reduction.h"

namespace tdreduce {

// The index of a SegmentReduce, checked. A row that the mask leaves out may name no segment, but no
// kernel checks an index, so kernels then read a repaired copy in which it names one. Where the
// index or the mask is not in memory, engine/core sees to that: see Routing::unrepaired_index.
class SegmentIndex {
 public:
  // Reads the index, unless its `data` is null. `segments` must outlive the result.
  static absl::StatusOr<SegmentIndex> Make(const Segments& segments, bool masked,
                                           const Reserve& reserve);

  int64_t count() const { return count_; }
  int64_t rows() const { return given_->elements(); }

  // Refuses a row that names no segment, unless the mask of a leaf is false all along it. The mask
  // has the leaf's rank, and is taken on trust if its `data` is null.
  absl::Status CheckMask(const Tensor& mask, size_t dim);

  // Adds the index to the program's inputs.
  Routing AddTo(Program& program) const;
  // The repaired copy that this input points into, or null if there is none.
  std::shared_ptr<const void> copy() const { return copy_; }

 private:
  absl::Status Repair(bool count_is_given, const Reserve& reserve);

  const Tensor* given_ = nullptr;
  int64_t count_ = 0;
  absl::Status range_error_;  // What the index would give without a mask.
  bool sorted_ = false;       // What kernels read never decreases.
  std::shared_ptr<std::vector<std::byte>> copy_;
  // The last mask that CheckMask read, with its outer, length and inner sizes. Leaves mostly share
  // one, which is then read once.
  std::tuple<const void*, int64_t, int64_t, int64_t> checked_mask_;
};

}  // namespace tdreduce
