#pragma once

#include <cstdint>

#include "engine/cpu/simd/tile.h"
#include "tdreduce/dtype.h"

// Vectorised conversions of contiguous elements.
namespace tdreduce::cpu {

using Converter = void (*)(const void* from, int64_t count, void* to);

// From `dtype` to `type`. Floats never widen to kInt64, nor anything over 24 bits to kFloat.
Converter WidenerFor(DType dtype, TileType type);

// From doubles, or from int64s if `type` is kInt64, to `dtype`, as by Narrow.
Converter NarrowerFor(TileType type, DType dtype);

// From values of a floating-point `type` to weights of that type: 0 for NaN, otherwise 1.
Converter NaNWeigherFor(TileType type);

// From [count, length] to [length, count], for elements of `size` bytes. Null unless the rows are
// so short that shuffles beat picking elements one by one.
Converter TransposerFor(int64_t size, int64_t length);

// The instruction set in use, such as "AVX2".
const char* InstructionSet();

}  // namespace tdreduce::cpu
