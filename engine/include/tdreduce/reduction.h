#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tdreduce/dtype.h"
#include "tdreduce/tensor.h"

// These types mirror the messages in proto/tdreduce/v1, which give the meaning of every value and
// field. Enums have the wire's numbers.
namespace tdreduce {

enum class Op : uint8_t {
  kSum = 1,
  kMean,
  kVar,
  kStd,
  kProd,
  kAmin,
  kAmax,
  kArgmin,
  kArgmax,
  kNorm,
  kLogSumExp,
  kAll,
  kAny,
  kCount,
  kCountNonzero,
  kCountNonfinite,
  kQuantile,
  kMedian,
  kSoftmax,
  kLogSoftmax,
  kCumsum,
  kCumprod,
  kCummin,
  kCummax,
  kCumargmin,
  kCumargmax,
};

inline constexpr auto kAllOps = [] {
  std::array<Op, static_cast<size_t>(Op::kCumargmax)> ops{};
  for (size_t i = 0; i < ops.size(); ++i) ops[i] = static_cast<Op>(i + 1);
  return ops;
}();

// Whether results for parts of the data can be merged into the result for all of it.
constexpr bool IsMergeable(Op op) { return op <= Op::kCountNonfinite; }
// Whether the result has one element for each of the input's.
constexpr bool KeepsShape(Op op) { return op >= Op::kSoftmax && op <= Op::kCumargmax; }
constexpr bool TakesWeights(Op op) { return op <= Op::kStd; }

// The op's name in lower case, such as "count_nonzero".
const char* OpName(Op op);
std::optional<Op> ParseOp(std::string_view name);

enum class Scope : uint8_t { kAll = 1, kBatch, kFeature, kNone };

// Batch dims of the root dict, or dims of a plain tensor.
struct Dims {
  std::vector<int64_t> values;
};

// Any dims of each leaf; negative ones count from that leaf's end.
struct LeafDims {
  std::vector<int64_t> values;
};

// Batch dims of the root dict, by name.
struct DimNames {
  std::vector<std::string> values;
};

using Axes = std::variant<Scope, Dims, LeafDims, DimNames>;

enum class Interpolation : uint8_t { kLinear = 1, kLower, kHigher, kNearest, kMidpoint };

// Where a mask or weights of lower rank lie.
enum class OperandLayout : uint8_t { kLastDims = 1, kFirstDims, kReducedDims };

// An optional double that also keeps every digit of a 64-bit integer that is assigned to it.
class FillValue : public std::optional<double> {
 public:
  // NOLINTBEGIN(google-explicit-constructor): it is set like any other option.
  FillValue() = default;
  FillValue(std::nullopt_t /*none*/) {}
  template <std::floating_point T>
  FillValue(T value) : optional(static_cast<double>(value)) {}
  template <std::integral T>
  FillValue(T value) : optional(static_cast<double>(value)), rounded_(**this), bits_(value) {}
  template <class T>
  FillValue(const std::optional<T>& value) : FillValue(value ? FillValue(*value) : FillValue()) {}
  // NOLINTEND(google-explicit-constructor)

  // Whether it is a whole number that an int64 or a uint64 holds.
  bool is_integer() const {
    return was_integer() || (has_value() && value() >= -0x1p63 && value() < 0x1p64 &&
                             static_cast<double>(Truncated()) == Magnitude());
  }
  // Whether the double only comes near it.
  bool is_rounded() const {
    return was_integer() && (value() == 0x1p64 || bits_ != BitsOfDouble());
  }
  // An integer modulo 2^64.
  uint64_t bits() const { return was_integer() ? bits_ : BitsOfDouble(); }

  template <std::same_as<FillValue> T>
  friend bool operator==(const T& a, const T& b) {
    if (a.is_integer() && b.is_integer() && a.bits() != b.bits()) return false;
    return a.has_value() == b.has_value() && a.value_or(0) == b.value_or(0);
  }

 private:
  bool was_integer() const { return has_value() && value() == rounded_; }
  double Magnitude() const { return value() < 0 ? -value() : value(); }
  uint64_t Truncated() const { return static_cast<uint64_t>(Magnitude()); }
  uint64_t BitsOfDouble() const { return value() < 0 ? -Truncated() : Truncated(); }

  // The integer that was assigned. It is void once the double is changed through the base class.
  double rounded_ = 0;
  uint64_t bits_ = 0;
};

struct Reduction {
  Op op = Op::kSum;
  Axes axes = Scope::kAll;
  bool keepdim = false;
  bool across_leaves = false;
  bool skip_nan = false;
  std::optional<double> correction;
  std::optional<double> p;
  std::optional<double> q;
  std::vector<double> quantiles;
  std::optional<Interpolation> interpolation;
  FillValue fill_value;
  bool ignore_weights = false;
  int64_t group_depth = 0;
  std::string group_separator;
  std::optional<DType> output_dtype;
  std::vector<KeyPath> select;
  std::vector<KeyPath> exclude;
  std::string key_prefix;
  std::string key_suffix;
  std::string name;
  std::optional<OperandLayout> mask_layout;
  std::optional<OperandLayout> weights_layout;
};

// Which elements of an input count, and how often.
struct Weighting {
  std::optional<Value> mask;
  std::optional<Value> weights;
};

// The segment of each position along one dim.
struct Segments {
  Tensor index;
  std::optional<int64_t> num_segments;
  Axes axis = LeafDims{{0}};
};

// Where and how the elements of a `src` are folded into an `input`.
struct Scatter {
  int64_t dim = 0;
  Tensor index;
  Shape index_shape;  // If not empty, the shape to which `index` is broadcast.
  Op op = Op::kSum;
  bool exclude_self = false;
};

// The answer to one Reduction.
struct Result {
  std::string name;
  Value value;
};

}  // namespace tdreduce
