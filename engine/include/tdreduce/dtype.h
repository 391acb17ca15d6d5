#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tdreduce {

// The type of a tensor's elements. The numbers are those of the wire format.
enum class DType : uint8_t {
  kBool = 1,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kFloat8E4M3FN,
  kFloat8E5M2,
  kFloat8E4M3FNUZ,
  kFloat8E5M2FNUZ,
  kFloat8E8M0FNU,
};

// One dtype's row. Promotion, and every question of what a dtype can hold, follow from it.
struct DTypeInfo {
  enum Kind : uint8_t { kUnknown, kBool, kSigned, kUnsigned, kFloat };

  const char* name = "unknown";  // NumPy's.
  Kind kind = kUnknown;
  uint8_t bytes = 0;
  uint8_t digits = 0;  // Bits of precision without the sign, as in std::numeric_limits.
};

// The table is a switch because GPU code reads it too, and cannot read a host array.
[[gnu::always_inline]] constexpr DTypeInfo InfoOf(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kBool:     return {"bool",     DTypeInfo::kBool,     1, 1};
    case DType::kInt8:     return {"int8",     DTypeInfo::kSigned,   1, 7};
    case DType::kInt16:    return {"int16",    DTypeInfo::kSigned,   2, 15};
    case DType::kInt32:    return {"int32",    DTypeInfo::kSigned,   4, 31};
    case DType::kInt64:    return {"int64",    DTypeInfo::kSigned,   8, 63};
    case DType::kUInt8:    return {"uint8",    DTypeInfo::kUnsigned, 1, 8};
    case DType::kUInt16:   return {"uint16",   DTypeInfo::kUnsigned, 2, 16};
    case DType::kUInt32:   return {"uint32",   DTypeInfo::kUnsigned, 4, 32};
    case DType::kUInt64:   return {"uint64",   DTypeInfo::kUnsigned, 8, 64};
    case DType::kFloat16:  return {"float16",  DTypeInfo::kFloat,    2, 11};
    case DType::kBFloat16: return {"bfloat16", DTypeInfo::kFloat,    2, 8};
    case DType::kFloat32:  return {"float32",  DTypeInfo::kFloat,    4, 24};
    case DType::kFloat64:  return {"float64",  DTypeInfo::kFloat,    8, 53};

    case DType::kFloat8E4M3FN:   return {"float8_e4m3fn",   DTypeInfo::kFloat, 1, 4};
    case DType::kFloat8E5M2:     return {"float8_e5m2",     DTypeInfo::kFloat, 1, 3};
    case DType::kFloat8E4M3FNUZ: return {"float8_e4m3fnuz", DTypeInfo::kFloat, 1, 4};
    case DType::kFloat8E5M2FNUZ: return {"float8_e5m2fnuz", DTypeInfo::kFloat, 1, 3};
    case DType::kFloat8E8M0FNU:  return {"float8_e8m0fnu",  DTypeInfo::kFloat, 1, 1};
  }
  // clang-format on
  return {};
}

// False for a number that was cast to DType and is none of its values.
constexpr bool IsKnown(DType dtype) { return InfoOf(dtype).kind != DTypeInfo::kUnknown; }

inline constexpr auto kAllDTypes = [] {
  constexpr size_t kCount = [] {
    size_t count = 0;
    while (IsKnown(static_cast<DType>(count + 1))) ++count;
    return count;
  }();
  std::array<DType, kCount> dtypes{};
  for (size_t i = 0; i < kCount; ++i) dtypes[i] = static_cast<DType>(i + 1);
  return dtypes;
}();

constexpr bool IsFloat(DType dtype) { return InfoOf(dtype).kind == DTypeInfo::kFloat; }
constexpr bool IsFloat8(DType dtype) { return IsFloat(dtype) && InfoOf(dtype).bytes == 1; }
constexpr bool IsSignedInteger(DType dtype) { return InfoOf(dtype).kind == DTypeInfo::kSigned; }
constexpr bool IsUnsignedInteger(DType dtype) { return InfoOf(dtype).kind == DTypeInfo::kUnsigned; }

// The size of one element in bytes.
constexpr int64_t SizeOf(DType dtype) { return InfoOf(dtype).bytes; }

// NumPy's name for the dtype, such as "float32".
constexpr const char* DTypeName(DType dtype) { return InfoOf(dtype).name; }
std::optional<DType> ParseDType(std::string_view name);

}  // namespace tdreduce
