#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/partial/host.h"
#include "engine/partial/state_array.h"
#include "tdreduce/partial.h"

// Converts between the families' structs and the named tensors of a Partial, as their Fields say.
namespace tdreduce {

// The family's kind in a partial. Not for kIntegerMean, which has none.
StateKind KindOf(Family family);

// The elements of the tensor of that name, which must have this dtype and shape.
absl::StatusOr<const std::byte*> FindStateTensor(const std::vector<NamedTensor>& tensors,
                                                 std::string_view name, DType dtype,
                                                 const Shape& shape);

// The array's states as tensors of this shape. They have no elements if the array has none.
absl::StatusOr<std::vector<NamedTensor>> ExportStates(const StateArray& array, const Shape& shape,
                                                      bool weighted, AccumulatorHost& host);

// The tensors of a PartialState, seen as states.
class ImportedStates {
 public:
  // Refuses tensors that do not fit the origin and the shape, and values that no input can give and
  // that merging or finalizing is not defined for. The tensors must outlive the result.
  static absl::StatusOr<ImportedStates> Make(const std::vector<NamedTensor>& tensors,
                                             const StateOrigin& origin, const Shape& shape,
                                             bool with_elements);

  int weight_exponent() const { return weight_exponent_; }

  // Writes the states of `count` cells from `first` on, as a StateReader does.
  void Read(int64_t first, int64_t count, std::byte* states) const;

 private:
  absl::Status CheckValues(const StateOrigin& origin, const Shape& shape) const;

  Statistic statistic_;
  absl::InlinedVector<const std::byte*, 6> columns_;  // By field; null for an absent one.
  int weight_exponent_ = 0;
};

}  // namespace tdreduce
