#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "engine/tensor/layout.h"
#include "tdreduce/tensor.h"

// The checks of PlanSegmentReduce, which partial results of segments need as well.
namespace tdreduce {

// That `dims` is one dim of the shape.
absl::Status CheckSegmentAxis(DimSet dims, const Shape& shape);
// That this dim is as long as the index.
absl::Status CheckSegmentRows(DimSet dims, const Shape& shape, int64_t rows);

}  // namespace tdreduce
