#pragma once

#include <array>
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
  std::optional<double> fill_value;
  bool ignore_weights = false;
  int64_t group_depth = 0;
  std::string group_separator;
  std::optional<DType> output_dtype;
  std::vector<KeyPath> select;
  std::vector<KeyPath> exclude;
  std::string key_prefix;
  std::string key_suffix;
  std::string name;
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
