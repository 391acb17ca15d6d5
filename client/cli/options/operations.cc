#include "client/cli/options/operations.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/options/columns.h"
#include "client/cli/options/numbers.h"
#include "client/cli/options/spelling.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

absl::Status NotDims(const std::string& list) {
  return Invalid(Quote(list), " is not a list of dims such as 0,2; --dim also takes one of all, ",
                 "batch, feature and none, or the names of a saved TensorDict's dims");
}

absl::StatusOr<std::vector<int64_t>> ParseDims(const std::string& list) {
  std::vector<int64_t> dims;
  for (const absl::string_view word : absl::StrSplit(list, ',')) {
    const std::optional<int64_t> dim = ParseNumber<int64_t>(word);
    if (!dim) return NotDims(list);
    dims.push_back(*dim);
  }
  return dims;
}

absl::StatusOr<Axes> ParseAxes(const OperationOptions& typed) {
  const bool of_leaves = !typed.leaf_dims.empty();
  const std::string list = absl::StrJoin(of_leaves ? typed.leaf_dims : typed.dims, ",");
  if (!of_leaves) {
    if (typed.dims.empty() || list == "all") return Scope::kAll;
    if (list == "none") return Scope::kNone;
    if (list == "batch") return Scope::kBatch;
    if (list == "feature") return Scope::kFeature;
    if (list.find_first_of("+-0123456789, ") != 0) return DimNames{absl::StrSplit(list, ',')};
  }
  TDREDUCE_ASSIGN_OR_RETURN(std::vector<int64_t> dims, ParseDims(list));
  return LeafDims{std::move(dims)};
}

// Makes --dim count batch dims, as tensordict does. Reductions across leaves keep the leaves' own
// dims, as with tensordict's reduce=True.
void UseBatchDims(Arguments& arguments) {
  const auto convert = [&](Axes& axes) {
    const auto* dims = std::get_if<LeafDims>(&axes);
    if (dims != nullptr && arguments.dim_option == DimOption::kDim) axes = Dims{dims->values};
  };
  convert(arguments.segments.axis);
  for (Reduction& reduction : arguments.reductions) {
    if (arguments.command != Command::kReduce || reduction.across_leaves) continue;
    convert(reduction.axes);
    // tensordict's logsumexp, alone among its ops, defaults to the batch dims.
    if (reduction.op == Op::kLogSumExp && arguments.dim_option == DimOption::kNone &&
        arguments.input.batch_dims != 0) {
      reduction.axes = Scope::kBatch;
    }
  }
}

absl::StatusOr<DType> ParseOutputDType(const std::string& name) {
  if (const std::optional<DType> dtype = ParseDType(name)) return *dtype;
  const auto append = [](std::string* out, DType dtype) { out->append(DTypeName(dtype)); };
  return Invalid("unknown --dtype ", Quote(name), "; expected one of ",
                 absl::StrJoin(kAllDTypes, ", ", append));
}

absl::StatusOr<Interpolation> ParseInterpolation(const std::string& name) {
  // In the enum's order, which starts at 1.
  constexpr std::array kNames = {"linear",  "lower",    "higher",
                                 "nearest", "midpoint", "inverted_cdf"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (name == kNames.at(i)) return static_cast<Interpolation>(i + 1);
  }
  return Invalid("unknown --interpolation ", Quote(name), "; expected one of ",
                 absl::StrJoin(kNames, ", "));
}

// Several quantiles add a leading dim to the results, and a single one does not.
absl::Status ParseQuantiles(const std::vector<std::string>& lists, Reduction& reduction) {
  std::vector<double> quantiles;
  const std::string list = absl::StrJoin(lists, ",");
  for (const absl::string_view word : absl::StrSplit(list, ',')) {
    const double q = quantiles.emplace_back(ParseNumber<double>(word).value_or(-1));
    if (!(q >= 0 && q <= 1)) {
      return Invalid("--q has ", Quote(std::string(word)), "; expected numbers from 0 to 1");
    }
  }
  if (quantiles.size() == 1) {
    reduction.q = quantiles.front();
  } else {
    reduction.quantiles = std::move(quantiles);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> ParseReals(const char* option, const std::string& list) {
  std::vector<double> reals;
  for (const absl::string_view word : absl::StrSplit(list, ',')) {
    const std::optional<double> real = ParseNumber<double>(word);
    if (!real) return Invalid(option, " has ", Quote(std::string(word)), "; expected numbers");
    reals.push_back(*real);
  }
  return reals;
}

absl::Status ParseBins(const OperationOptions& typed, Reduction& reduction) {
  if (typed.range) {
    TDREDUCE_ASSIGN_OR_RETURN(const std::vector<double> ends, ParseReals("--range", *typed.range));
    if (ends.size() != 2)
      return Invalid("--range is ", Quote(*typed.range), "; expected such as 0,1");
    reduction.range = {ends[0], ends[1]};
  }
  if (!typed.bins) return absl::OkStatus();
  reduction.bins = ParseNumber<int64_t>(*typed.bins);
  if (reduction.bins) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(reduction.edges, ParseReals("--bins", *typed.bins));
  return absl::OkStatus();
}

// An integer that float64 would round is kept as an int64 or a uint64. It is parsed as a long
// double, which holds every such integer even if it is spelled with an exponent.
absl::Status ParseFillValue(const std::string& text, Reduction& reduction) {
  const std::optional<double> value = ParseNumber<double>(text);
  if (!value) return Invalid("--fill-value is ", Quote(text), "; expected a decimal number");
  reduction.fill_value = *value;
  const long double exact = ParseNumber<long double>(text).value_or(*value);
  if (exact == *value || exact != std::trunc(exact)) return absl::OkStatus();
  if (exact >= 0 && exact < 0x1p64L) {
    reduction.fill_value = static_cast<uint64_t>(exact);
  } else if (exact < 0 && exact >= -0x1p63L) {
    reduction.fill_value = static_cast<int64_t>(exact);
  } else if (text.find_first_of(".eE") == std::string::npos) {
    return Invalid("--fill-value is ", Quote(text), ", an integer that no dtype holds exactly");
  }
  return absl::OkStatus();
}

absl::StatusOr<Reduction> ParseShared(const OperationOptions& typed) {
  Reduction shared = typed.shared;
  if (typed.dtype) {
    TDREDUCE_ASSIGN_OR_RETURN(shared.output_dtype, ParseOutputDType(*typed.dtype));
  }
  if (typed.fill_value) TDREDUCE_RETURN_IF_ERROR(ParseFillValue(*typed.fill_value, shared));
  if (typed.interpolation) {
    TDREDUCE_ASSIGN_OR_RETURN(shared.interpolation, ParseInterpolation(*typed.interpolation));
  }
  if (!typed.quantiles.empty()) {
    TDREDUCE_RETURN_IF_ERROR(ParseQuantiles(typed.quantiles, shared));
  }
  TDREDUCE_RETURN_IF_ERROR(ParseBins(typed, shared));
  if (const std::optional<int64_t> depth = typed.group_depth) {
    if (*depth < 1) return Invalid("--group-depth is ", *depth, "; expected 1 or more");
    shared.across_leaves = true;
    shared.group_depth = *depth;
    shared.group_separator = typed.group_separator;
  }
  return shared;
}

// Finds an op by any of its names. `others` are further names that may have been meant.
absl::StatusOr<const OpInfo*> FindOp(const std::string& name,
                                     std::vector<std::string> others = {}) {
  for (const OpInfo& row : kOpTable) {
    for (const std::string_view known : {std::string_view(row.name), row.alias, row.nan_alias}) {
      if (known.empty()) continue;
      if (known == name) return &row;
      others.emplace_back(known);
    }
  }
  std::erase(others, name);
  return Invalid("unknown op or command ", Quote(name), Suggestion(name, others));
}

// A title and a list, in lines that fit the help.
std::string Listed(const std::string& title, const std::vector<std::string>& names) {
  constexpr size_t kWidth = 96;
  std::string text;
  std::string line = title;
  for (const std::string& name : names) {
    const std::string item = absl::StrCat(" ", name, &name == &names.back() ? "" : ",");
    if (line.size() + item.size() > kWidth)
      absl::StrAppend(&text, std::exchange(line, "    "), "\n");
    line += item;
  }
  return absl::StrCat(text, line, "\n");
}

// If some ops give values and others give counts, positions or bools, only the first kind keeps the
// fill value: `mean,argmax --fill-value nan` fills only the mean. If there is none of the first
// kind, all keep it.
void AssignFillValue(std::vector<Reduction>& reductions) {
  const auto gives_values = [](const Reduction& reduction) {
    const Op op = reduction.op;
    return GivesValues(op) && Takes(op, OpInfo::kFillValue);
  };
  if (std::ranges::none_of(reductions, gives_values)) return;
  for (Reduction& reduction : reductions) {
    if (!gives_values(reduction)) reduction.fill_value.reset();
  }
}

// One reduction for each name, with those of the shared options that its op takes.
absl::StatusOr<std::vector<Reduction>> ParseOps(const std::string& names, const Reduction& shared) {
  std::vector<Reduction> reductions;
  for (const absl::string_view word : absl::StrSplit(names, ',')) {
    const std::string name(word);
    TDREDUCE_ASSIGN_OR_RETURN(const OpInfo* const row, FindOp(name));
    if (std::ranges::count(reductions, name, &Reduction::name) > 0) {
      return Invalid(name, " is given twice");
    }
    if (Takes(row->op, OpInfo::kQ) && !shared.q && shared.quantiles.empty()) {
      return Invalid(name, " needs --q");
    }
    if (Takes(row->op, OpInfo::kK) && !shared.k) return Invalid(name, " needs --k");
    Reduction& reduction = reductions.emplace_back(shared);
    reduction.op = row->op;
    reduction.name = name;
    if (name == row->nan_alias) reduction.skip_nan = true;
    for (const OpOption& option : kOpOptions) {
      if (!Takes(row->op, option.option)) option.clear(reduction);
    }
  }
  for (const OpOption& option : kOpOptions) {
    if (option.is_set(shared) && std::ranges::none_of(reductions, option.is_set)) {
      return Invalid("--", option.name, " applies only to ", OpsThatTake(option.option));
    }
  }
  AssignFillValue(reductions);
  return reductions;
}

// An op never drops the weights unasked: its result would pass for a weighted one.
absl::Status AssignWeights(const std::optional<std::string>& ignoring, bool has_weights,
                           std::vector<Reduction>& reductions) {
  if (ignoring) {
    if (!has_weights) return Invalid("--ignore-weights needs --weights or --weights-file");
    for (const absl::string_view word : absl::StrSplit(*ignoring, ',')) {
      const std::string name(word);
      const auto reduction = std::ranges::find(reductions, name, &Reduction::name);
      if (reduction == reductions.end()) {
        return Invalid("--ignore-weights names ", Quote(name), ", which is not among the ops");
      }
      reduction->ignore_weights = true;
    }
  }
  for (const Reduction& reduction : reductions) {
    if (has_weights && !reduction.ignore_weights && !TakesWeights(reduction.op)) {
      return Invalid("weights apply to ", OpsThatTake(OpInfo::kWeights), "; to run ",
                     reduction.name, " without them, add --ignore-weights ", reduction.name);
    }
  }
  return absl::OkStatus();
}

absl::Status ParseReductions(const OperationOptions& typed, Arguments& arguments) {
  TDREDUCE_ASSIGN_OR_RETURN(Reduction shared, ParseShared(typed));
  if (!typed.dims.empty() || !typed.leaf_dims.empty()) {
    arguments.dim_option = typed.dims.empty() ? DimOption::kLeafDim : DimOption::kDim;
    Axes& axes = arguments.command == Command::kReduce ? shared.axes : arguments.segments.axis;
    TDREDUCE_ASSIGN_OR_RETURN(axes, ParseAxes(typed));
  }
  TDREDUCE_ASSIGN_OR_RETURN(arguments.reductions, ParseOps(typed.ops, shared));
  if (arguments.input.batch_dims) UseBatchDims(arguments);
  return AssignWeights(typed.ignore_weights, arguments.input.weights.given(), arguments.reductions);
}

absl::Status ParseOneDim(const OperationOptions& typed, const char* command, int64_t& dim) {
  const std::string list = absl::StrJoin(typed.dims, ",");
  const std::optional<int64_t> one = typed.dims.empty() ? dim : ParseNumber<int64_t>(list);
  if (!one) return Invalid("--dim is ", Quote(list), "; ", command, " takes one dim, such as 0");
  dim = *one;
  return absl::OkStatus();
}

absl::Status ParseScatter(const OperationOptions& typed, Scatter& scatter) {
  if (typed.ops.find(',') != std::string::npos) return Invalid("scatter_reduce takes one op");
  TDREDUCE_ASSIGN_OR_RETURN(const OpInfo* const row,
                            FindOp(typed.ops == "multiply" ? "prod" : typed.ops));
  if (typed.ops == row->nan_alias) return Invalid("scatter_reduce cannot leave out NaN");
  scatter.op = row->op;
  TDREDUCE_RETURN_IF_ERROR(ParseOneDim(typed, "scatter_reduce", scatter.dim));
  if (!typed.index_shape) return absl::OkStatus();
  const absl::StatusOr<std::vector<int64_t>> sizes = ParseDims(*typed.index_shape);
  if (!sizes.ok()) {
    return Invalid("--index-shape is ", Quote(*typed.index_shape), "; expected such as 100,64");
  }
  scatter.index_shape.assign(sizes->begin(), sizes->end());
  return absl::OkStatus();
}

// The reductions behind describe's columns. Those that round give float64, since half precision
// would leave three digits.
absl::StatusOr<std::vector<Reduction>> DescribeReductions(const OperationOptions& typed) {
  constexpr int64_t kDescribedBins = 16;
  TDREDUCE_ASSIGN_OR_RETURN(const Reduction shared, ParseShared(typed));
  if (!shared.edges.empty()) return Invalid("describe takes a number of --bins, not their edges");
  std::vector<Reduction> reductions;
  const auto add = [&](const char* name, Reduction reduction) {
    reduction.name = name;
    reduction.skip_nan = shared.skip_nan && reduction.op != Op::kCountNonfinite;
    reductions.push_back(std::move(reduction));
  };
  add("count", {Op::kCount});
  add("mean", {.op = Op::kMean, .output_dtype = DType::kFloat64});
  add("std", {.op = Op::kStd, .correction = shared.correction, .output_dtype = DType::kFloat64});
  add("min", {Op::kAmin});
  add("max", {Op::kAmax});
  add("count_nonfinite", {Op::kCountNonfinite});
  if (typed.zeros) add("zeros", {Op::kCountNonzero});

  Reduction quantile{.op = Op::kQuantile, .output_dtype = DType::kFloat64};
  std::set<std::string> titles;
  for (const double q : shared.q ? std::vector{*shared.q} : shared.quantiles) {
    if (titles.insert(QuantileTitle(q)).second) quantile.quantiles.push_back(q);
  }
  if (!titles.empty()) add("quantiles", quantile);

  if (typed.histogram || shared.bins) {
    const int64_t bins = shared.bins.value_or(kDescribedBins);
    add("histogram", {.op = Op::kHistogram, .bins = bins, .range = kFiniteRange});
    add("edges", {.op = Op::kHistogramBinEdges, .bins = bins, .range = kFiniteRange});
  }
  return reductions;
}

}  // namespace

std::string OpsHelp() {
  std::vector<std::string> names;
  std::vector<std::string> nan_names;
  for (const OpInfo& row : kOpTable) {
    names.emplace_back(row.name);
    if (!row.alias.empty()) names.back() += " (" + std::string(row.alias) + ")";
    if (!row.nan_alias.empty()) nan_names.emplace_back(row.nan_alias);
  }
  return Listed("Ops:", names) + Listed("Without NaN:", nan_names);
}

absl::Status CheckOpNames(const std::string& names, const std::vector<std::string>& commands) {
  for (const absl::string_view word : absl::StrSplit(names, ',')) {
    TDREDUCE_RETURN_IF_ERROR(FindOp(std::string(word), commands).status());
  }
  return absl::OkStatus();
}

absl::Status AddFillValue(const FillValue& fill_value, std::vector<Reduction>& reductions) {
  std::vector<Reduction> filled = reductions;
  for (Reduction& reduction : filled) reduction.fill_value = fill_value;
  AssignFillValue(filled);
  for (size_t i = 0; i < filled.size(); ++i) {
    if (!filled[i].fill_value) continue;
    if (reductions[i].fill_value && reductions[i].fill_value != fill_value) {
      return Invalid("was made with another fill value than --fill-value");
    }
    reductions[i].fill_value = fill_value;
  }
  return absl::OkStatus();
}

absl::Status ChooseIndex(const std::string& command, const OperationOptions& typed,
                         Arguments& arguments) {
  using enum IndexKind;
  InputArguments& input = arguments.input;
  const IndexKind kind = command == "groupby"    ? kKeys
                         : typed.offsets.given() ? kOffsets
                                                 : kSegments;
  const char* const own = IndexOption(kind);
  for (const auto& [other, at] : {std::pair(kSegments, input.index), std::pair(kKeys, typed.by),
                                  std::pair(kOffsets, typed.offsets)}) {
    if (other == kind) input.index = at;
    if (other != kind && at.given()) {
      return Invalid(command, " takes ", own, ", and no ", IndexOption(other));
    }
  }
  arguments.segments.index_kind = input.index_kind = kind;
  if (input.index.given()) return absl::OkStatus();
  return Invalid(command, " needs ", own, " or ", own, "-file");
}

absl::Status ParseOperations(const OperationOptions& typed, Arguments& arguments) {
  switch (arguments.command) {
    case Command::kReduce:
    case Command::kSegmentReduce:
      return ParseReductions(typed, arguments);
    case Command::kScatterReduce:
      return ParseScatter(typed, arguments.scatter);
    case Command::kMerge: {
      TDREDUCE_ASSIGN_OR_RETURN(const Reduction shared, ParseShared(typed));
      arguments.merge_fill_value = shared.fill_value;
      return ParseOneDim(typed, "merge", arguments.merge_dim);
    }
    case Command::kDescribe: {
      TDREDUCE_ASSIGN_OR_RETURN(arguments.reductions, DescribeReductions(typed));
      arguments.input.skip_unsupported = true;
      return absl::OkStatus();
    }
    default:
      return absl::OkStatus();
  }
}

absl::Status SuitDimsTo(const Value& input, Arguments& arguments) {
  const auto* dict = std::get_if<TensorDict>(&input);
  const bool has_batch =
      dict != nullptr && (arguments.input.batch_dims || !dict->batch_size.empty());
  if (has_batch) UseBatchDims(arguments);
  if (arguments.dim_option != DimOption::kDim) return absl::OkStatus();
  const Axes& axes = arguments.command == Command::kReduce ? arguments.reductions.front().axes
                                                           : arguments.segments.axis;
  if (const auto* names = std::get_if<DimNames>(&axes);
      names != nullptr && (dict == nullptr || dict->dim_names.empty())) {
    return NotDims(absl::StrJoin(names->values, ","));
  }
  const auto* scope = std::get_if<Scope>(&axes);
  if (has_batch || scope == nullptr || (*scope != Scope::kBatch && *scope != Scope::kFeature)) {
    return absl::OkStatus();
  }
  return Invalid("--dim ", *scope == Scope::kBatch ? "batch" : "feature", " needs --batch-dims");
}

}  // namespace tdreduce::cli
