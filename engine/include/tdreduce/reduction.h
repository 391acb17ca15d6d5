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

// These types mirror proto/tdreduce/v1/reduction.proto, which gives the meaning of every value and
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
};

inline constexpr std::array kAllOps = {
    Op::kSum,  Op::kMean,   Op::kVar,          Op::kStd,           Op::kProd,      Op::kAmin,
    Op::kAmax, Op::kArgmin, Op::kArgmax,       Op::kNorm,          Op::kLogSumExp, Op::kAll,
    Op::kAny,  Op::kCount,  Op::kCountNonzero, Op::kCountNonfinite};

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

struct Reduction {
  Op op = Op::kSum;
  Axes axes = Scope::kAll;
  bool keepdim = false;
  bool across_leaves = false;
  bool skip_nan = false;
  std::optional<double> correction;
  std::optional<double> p;
  std::optional<DType> output_dtype;
  std::vector<KeyPath> select;
  std::vector<KeyPath> exclude;
  std::string key_prefix;
  std::string key_suffix;
  std::string name;
};

// The answer to one Reduction.
struct Result {
  std::string name;
  Value value;
};

}  // namespace tdreduce
