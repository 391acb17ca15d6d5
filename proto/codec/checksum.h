#pragma once

#include <cstdint>
#include <optional>

#include "tdreduce/partial.h"
#include "tdreduce/v1/partial.pb.h"

namespace tdreduce::codec {

// `Partial.checksum` as docs/streaming.md defines it, or none if a state lacks its elements.
// `proto` gives the fields, and `partial`, which is the same one, gives the elements.
std::optional<uint32_t> ChecksumOf(const v1::Partial& proto, const Partial& partial);

// Of a value's keys, shapes, dtypes and batch dims.
uint32_t ChecksumOfOutline(const Value& value);

}  // namespace tdreduce::codec
