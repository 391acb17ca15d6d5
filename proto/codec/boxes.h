#pragma once

#include <cstdint>

#include "engine/tensor/box.h"
#include "proto/codec/encode.h"
#include "proto/codec/slice_reader.h"
#include "tdreduce/v1/service.pb.h"

// The messages of a Compute call that carry elements. Decoder::ParseInPlace reads one without a
// copy.
namespace tdreduce::codec {

void WriteBox(int64_t tensor, const Box& box, v1::Box& proto);
// Nothing is checked.
Box ReadBox(const v1::Box& proto);

// The most that a box of this rank adds to a Boxes, apart from its elements.
constexpr int64_t MaxBoxWireBytes(int64_t rank) { return 20 + 18 * rank; }
// The most that a message adds around its boxes and their elements.
inline constexpr int64_t kBoxesFramingBytes = 16;

// A ComputeRequest or a ComputeResponse whose field of this number is `boxes` with `data`. `boxes`
// has no data of its own. The result refers to the bytes of `data`, which are under 2 GiB in all.
Encoded EncodeBoxes(int field_number, const v1::Boxes& boxes, Slices data);

}  // namespace tdreduce::codec
