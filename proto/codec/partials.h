#pragma once

#include "absl/status/statusor.h"
#include "proto/codec/envelope.h"
#include "proto/codec/values.h"
#include "tdreduce/partial.h"
#include "tdreduce/v1/partial.pb.h"

namespace tdreduce::codec {

// Elements are treated as by WriteValue. The checksum is computed anew.
void WritePartial(const Partial& partial, Form form, v1::Partial& proto, Payloads& payloads);

// An upper bound on what WritePartial and Encode will take.
WriteCost CostOfWriting(const Partial& partial, Form form, bool with_elements);

// The states are views, as `reader` gives them. Refuses an unknown version and what the C++ types
// cannot express; whether the states suit the reductions is checked when they are merged.
absl::StatusOr<Partial> ReadPartial(const v1::Partial& proto, ValueReader& reader);

// The same for a partial that may have been stored, which must also match its checksum if it has
// one. A reply is not held to that, since a newer server sums fields that are unknown here.
absl::StatusOr<Partial> ReadCheckedPartial(const v1::Partial& proto, ValueReader& reader);

}  // namespace tdreduce::codec
