#pragma once

#include "absl/status/statusor.h"
#include "proto/codec/encode.h"
#include "tdreduce/partial.h"

namespace tdreduce {
inline namespace sdk {

// A serialized Partial message, whose slices point at the partial's large tensors.
absl::StatusOr<codec::Encoded> EncodePartial(const Partial& partial);

}  // namespace sdk
}  // namespace tdreduce
