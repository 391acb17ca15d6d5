#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/plan/layout.h"
#include "tdreduce/reduction.h"

// The checks of PlanSegmentReduce, which partial results of segments need as well.
namespace tdreduce {

struct SegmentSurvey {
  int64_t count = 0;
  bool sorted = false;  // The index never decreases.
};

// Reads the index, unless its `data` is null, and refuses values that name no segment.
absl::StatusOr<SegmentSurvey> SurveySegments(const Segments& segments);

// That `dims` is one dim of the shape.
absl::Status CheckSegmentAxis(DimSet dims, const Shape& shape);
// That this dim is as long as the index.
absl::Status CheckSegmentRows(DimSet dims, const Shape& shape, int64_t rows);

}  // namespace tdreduce
