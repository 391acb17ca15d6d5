#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/request.h"
#include "engine/plan/alignment.h"
#include "engine/support/reserve.h"

// For callers whose data is cut already, as in a Dask array, and who make a call for each block.
namespace tdreduce::core {

// It mirrors the message in proto/tdreduce/v1/service.proto.
struct LeafLayout {
  OperandDims mask;
  OperandDims weights;
  std::vector<DimSet> reduced;  // By reduction.
  OperandDims reset;
};

// One for each leaf of a request that has been planned. `reserve` is asked for their memory.
absl::StatusOr<std::vector<LeafLayout>> LayoutsOf(const ReduceRequest& request,
                                                  const Reserve& reserve);

}  // namespace tdreduce::core
