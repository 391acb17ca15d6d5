#pragma once

#include "absl/status/status.h"
#include "engine/core/context.h"
#include "engine/core/request.h"
#include "tdreduce/v1/service.pb.h"

// What `validate_only` tells of a request that has been planned.
namespace tdreduce::server {

absl::Status WriteLayouts(const core::ReduceRequest& request, core::Host& host,
                          google::protobuf::RepeatedPtrField<v1::LeafLayout>& protos);

// A client may go on to cut the input, and must then cut a mask and weights where they lie. One
// that does not ask where that is takes it to be the last dims, so this refuses any other layout.
absl::Status CheckLaidOutAsBroadcast(const core::ReduceRequest& request);

}  // namespace tdreduce::server
