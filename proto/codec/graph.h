#pragma once

#include <google/protobuf/repeated_field.h>

#include <vector>

#include "absl/status/statusor.h"
#include "tdreduce/graph.h"
#include "tdreduce/v1/graph.pb.h"

namespace tdreduce::codec {

void WriteNode(const Node& node, v1::Node& proto);
void WriteBackward(const Backward& backward, v1::Backward& proto);

// Checks only what the C++ types cannot express, such as a missing kind. The planner does the rest.
absl::StatusOr<std::vector<Node>> ReadNodes(
    const google::protobuf::RepeatedPtrField<v1::Node>& protos);
Backward ReadBackward(const v1::Backward& proto);

}  // namespace tdreduce::codec
