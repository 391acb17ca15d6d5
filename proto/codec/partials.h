#pragma once

#include "absl/status/statusor.h"
#include "proto/codec/envelope.h"
#include "proto/codec/values.h"
#include "tdreduce/partial.h"
#include "tdreduce/v1/partial.pb.h"

namespace tdreduce::codec {

// Elements are treated as by WriteValue.
void WritePartial(const Partial& partial, Form form, v1::Partial& proto, Payloads& payloads);

// An upper bound on what WritePartial and Encode will take.
WriteCost CostOfWriting(const Partial& partial, Form form, bool with_elements);

// The states are views, as `reader` gives them. Refuses an unknown version and what the C++ types
// cannot express; whether the states suit the reductions is checked when they are merged.
absl::StatusOr<Partial> ReadPartial(const v1::Partial& proto, ValueReader& reader);

}  // namespace tdreduce::codec
