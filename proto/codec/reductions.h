#pragma once

#include <google/protobuf/repeated_field.h>

#include <vector>

#include "absl/status/statusor.h"
#include "tdreduce/reduction.h"
#include "tdreduce/v1/reduction.pb.h"

namespace tdreduce::codec {

void WriteAxes(const Axes& axes, v1::Axes& proto);
Axes ReadAxes(const v1::Axes& proto, const Axes& if_unset);

void WriteReduction(const Reduction& reduction, v1::Reduction& proto);

// These check only what the C++ types cannot express, such as a missing op, and leave the rest to
// the planner.
absl::StatusOr<Reduction> ReadReduction(const v1::Reduction& proto);
absl::StatusOr<std::vector<Reduction>> ReadReductions(
    const google::protobuf::RepeatedPtrField<v1::Reduction>& protos);

}  // namespace tdreduce::codec
