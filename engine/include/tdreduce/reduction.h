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
#include "tdreduce/op.h"
#include "tdreduce/tensor.h"

// These types mirror the messages in proto/tdreduce/v1, which give the meaning of every value and
// field. Enums have the wire's numbers.
namespace tdreduce {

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

enum class Interpolation : uint8_t {
  kLinear = 1,
  kLower,
  kHigher,
  kNearest,
  kMidpoint,
  kInvertedCdf,
};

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
  // Whether an integer was assigned that the double does not hold exactly.
  bool is_rounded() const {
    return was_integer() && (value() == 0x1p64 || bits_ != BitsOfDouble());
  }
  // The value modulo 2^64. It has a meaning only if is_integer().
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

struct Interval {
  double low = 0;
  double high = 0;

  friend bool operator==(const Interval&, const Interval&) = default;
};

inline constexpr int64_t kDefaultBins = 10;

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
  bool approx = false;
  std::optional<bool> bias;
  std::optional<bool> fisher;
  std::optional<int64_t> bins;
  std::optional<Interval> range;
  std::vector<double> edges;
  std::optional<int64_t> k;
  std::optional<bool> largest;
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
  bool reverse = false;
  std::optional<double> discount;
};

// These look at the options as well as the op, since `approx` makes a quantile wide and mergeable.
inline bool IsWide(const Reduction& reduction) {
  return IsWide(reduction.op) || (reduction.approx && Takes(reduction.op, OpInfo::kApprox));
}
inline bool IsMergeable(const Reduction& reduction) {
  return IsMergeable(reduction.op) || IsWide(reduction);
}

// A field of Reduction that says what an op computes, and that only some ops take.
struct OpOption {
  template <auto kField>
  static constexpr OpOption Of(OpInfo::Option option, const char* name) {
    return {option, name, [](const Reduction& r) { return (r.*kField).has_value(); },
            [](Reduction& r) { (r.*kField).reset(); }};
  }

  OpInfo::Option option;
  const char* name;
  bool (*is_set)(const Reduction&);
  void (*clear)(Reduction&);
};

inline constexpr std::array kOpOptions = {
    OpOption::Of<&Reduction::correction>(OpInfo::kCorrection, "correction"),
    OpOption::Of<&Reduction::p>(OpInfo::kP, "p"),
    OpOption{OpInfo::kQ, "q", [](const Reduction& r) { return r.q || !r.quantiles.empty(); },
             [](Reduction& r) {
               r.q.reset();
               r.quantiles.clear();
             }},
    OpOption::Of<&Reduction::interpolation>(OpInfo::kInterpolation, "interpolation"),
    OpOption{OpInfo::kApprox, "approx", [](const Reduction& r) { return r.approx; },
             [](Reduction& r) { r.approx = false; }},
    OpOption::Of<&Reduction::bias>(OpInfo::kBias, "bias"),
    OpOption::Of<&Reduction::fisher>(OpInfo::kFisher, "fisher"),
    OpOption{OpInfo::kReverse, "reverse", [](const Reduction& r) { return r.reverse; },
             [](Reduction& r) { r.reverse = false; }},
    OpOption::Of<&Reduction::discount>(OpInfo::kDiscount, "discount"),
    OpOption{OpInfo::kBins, "bins", [](const Reduction& r) { return r.bins || !r.edges.empty(); },
             [](Reduction& r) {
               r.bins.reset();
               r.edges.clear();
             }},
    OpOption::Of<&Reduction::range>(OpInfo::kRange, "range"),
    OpOption::Of<&Reduction::k>(OpInfo::kK, "k"),
    OpOption::Of<&Reduction::largest>(OpInfo::kLargest, "largest"),
};

// Which elements of an input count, how often, and where running ops start over.
struct Weighting {
  std::optional<Value> mask;
  std::optional<Value> weights;
  std::optional<Value> reset;
};

// What the index of some segments holds.
enum class IndexKind : uint8_t { kSegments, kKeys, kOffsets };

// The segment of each position along one dim.
struct Segments {
  Tensor index;
  std::optional<int64_t> num_segments;
  Axes axis = LeafDims{{0}};
  IndexKind index_kind = IndexKind::kSegments;
};

// With IndexKind::kKeys, the name of one more result, which comes last: the keys that occur.
inline constexpr const char* kKeysResult = "keys";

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
