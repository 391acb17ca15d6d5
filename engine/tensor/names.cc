#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tdreduce/dtype.h"
#include "tdreduce/graph.h"
#include "tdreduce/reduction.h"

namespace tdreduce {
namespace {

constexpr bool RowsFollowTheEnum() {
  for (const OpInfo& row : kOpTable) {
    if (&InfoOf(row.op) != &row) return false;
  }
  return true;
}
static_assert(RowsFollowTheEnum());
static_assert(std::ranges::count_if(kAllDTypes, IsFloat8) == 5, "Each needs its CodesOf.");

constexpr std::array<const char*, static_cast<size_t>(Function::kExpm1)> kFunctionNames = {
    "neg",   "abs",        "square",  "relu",  "sqrt",        "exp",         "log",     "sin",
    "cos",   "tanh",       "sigmoid", "isnan", "isfinite",    "logical_not", "detach",  "add",
    "sub",   "mul",        "div",     "pow",   "minimum",     "maximum",     "eq",      "ne",
    "lt",    "le",         "gt",      "ge",    "logical_and", "logical_or",  "nans_to", "clamp",
    "where", "value_mask", "round",   "floor", "ceil",        "sign",        "log1p",   "expm1"};

}  // namespace

std::optional<DType> ParseDType(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (name == DTypeName(dtype)) return dtype;
  }
  return std::nullopt;
}

std::optional<Op> ParseOp(std::string_view name) {
  for (const Op op : kAllOps) {
    if (name == OpName(op)) return op;
  }
  return std::nullopt;
}

std::string OpsThatTake(OpInfo::Option option, const char* conjunction) {
  std::vector<const char*> names;
  for (const Op op : kAllOps) {
    if (Takes(op, option)) names.push_back(OpName(op));
  }
  if (names.size() < 2) return absl::StrJoin(names, "");
  return absl::StrCat(absl::StrJoin(names.begin(), names.end() - 1, ", "), " ", conjunction, " ",
                      names.back());
}

const char* FunctionName(Function function) {
  return kFunctionNames.at(static_cast<size_t>(function) - 1);
}

}  // namespace tdreduce
