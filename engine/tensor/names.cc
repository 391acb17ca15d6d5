#include "tdreduce/dtype.h"
#include "tdreduce/graph.h"
#include "tdreduce/reduction.h"

namespace tdreduce {
namespace {

constexpr std::array<const char*, kAllDTypes.size()> kDTypeNames = {
    "bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
    "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};

constexpr std::array<const char*, kAllOps.size()> kOpNames = {
    "sum",       "mean",     "var",           "std",
    "prod",      "amin",     "amax",          "argmin",
    "argmax",    "norm",     "logsumexp",     "all",
    "any",       "count",    "count_nonzero", "count_nonfinite",
    "quantile",  "median",   "softmax",       "log_softmax",
    "cumsum",    "cumprod",  "cummin",        "cummax",
    "cumargmin", "cumargmax"};

constexpr std::array<const char*, static_cast<size_t>(Function::kValueMask)> kFunctionNames = {
    "neg",         "abs",        "square",  "relu",    "sqrt",  "exp",       "log",
    "sin",         "cos",        "tanh",    "sigmoid", "isnan", "isfinite",  "logical_not",
    "detach",      "add",        "sub",     "mul",     "div",   "pow",       "minimum",
    "maximum",     "eq",         "ne",      "lt",      "le",    "gt",        "ge",
    "logical_and", "logical_or", "nans_to", "clamp",   "where", "value_mask"};

}  // namespace

const char* DTypeName(DType dtype) { return kDTypeNames.at(static_cast<size_t>(dtype) - 1); }

std::optional<DType> ParseDType(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (name == DTypeName(dtype)) return dtype;
  }
  return std::nullopt;
}

const char* OpName(Op op) { return kOpNames.at(static_cast<size_t>(op) - 1); }

std::optional<Op> ParseOp(std::string_view name) {
  for (const Op op : kAllOps) {
    if (name == OpName(op)) return op;
  }
  return std::nullopt;
}

const char* FunctionName(Function function) {
  return kFunctionNames.at(static_cast<size_t>(function) - 1);
}

}  // namespace tdreduce
