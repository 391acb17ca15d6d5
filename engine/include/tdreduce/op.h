#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The ops, and what the planner, the CLI and the Python package know of each. The enums have the
// numbers of those in proto/tdreduce/v1, which give the meaning of every value.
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
  kSkew,
  kKurtosis,
  kHistogram,
  kHistogramBinEdges,
  kTopk,
  kArgtopk,
  kCov,
  kCorrcoef,
  kFirst,
  kLast,
};

// What a mergeable op keeps in a partial result.
enum class StateKind : uint8_t {
  kSum = 1,
  kIntegerSum,
  kProduct,
  kIntegerProduct,
  kExtremum,
  kIntegerExtremum,
  kMoments,
  kLogSumExp,
  kPowerSum,
  kHigherMoments,
  kHistogram,
  kTopK,
  kCovariance,
  kQuantileSketch,
};
inline constexpr StateKind kLastStateKind = StateKind::kQuantileSketch;

// One op's row.
struct OpInfo {
  enum Kind : uint8_t {
    kMergeable,      // Results for parts of the data can be merged into the result for all of it.
    kWide,           // Mergeable too, but the options set the size of the state and the result.
    kSelection,      // It picks from the sorted elements.
    kNormalization,  // Each element's result depends on all that are reduced with it.
    kScan,           // Each element's result depends on those up to it, along one dim.
  };

  // What the result is, which gives its default dtype. Only a result that is one of the elements
  // can be a float8: for the others such an input counts as float32.
  enum Result : uint8_t {
    kFloat,      // The input's dtype if that is a float, otherwise float64.
    kTotal,      // The input's dtype if that is a float or uint64, otherwise int64.
    kElement,    // One of the elements, in their dtype.
    kQuantile,   // As kElement if the interpolation picks one, otherwise as kFloat.
    kPosition,   // int64, and -1 where there is no element.
    kCount,      // int64.
    kFrequency,  // int64, or with weights float64.
    kEdge,       // float32 for equal bins of floats that fit it, otherwise float64.
    kBool,
  };

  // What only some ops take. Most are fields of Reduction.
  enum Option : uint8_t {
    kWeights,
    kFillValue,
    kCorrection,
    kP,
    kQ,  // Covers both `q` and `quantiles`.
    kInterpolation,
    kApprox,
    kBias,
    kFisher,
    kReverse,
    kReset,  // The request's `reset` applies to it.
    kDiscount,
    kBins,  // Covers both `bins` and `edges`.
    kRange,
    kK,
    kLargest,
    kScatter,  // It can be the op of a Scatter.
  };

  class Options {
   public:
    template <class... Each>
    constexpr Options(Each... each) : bits_((0U | ... | (1U << Option{each}))) {}
    constexpr bool contains(Option option) const { return (bits_ >> option & 1U) != 0; }

   private:
    uint32_t bits_;
  };

  Op op;
  const char* name;
  Kind kind;
  Result result;
  Options options;
  // Further names in the CLI and in Python. The first also sets skip_nan, as in NumPy or torch.
  std::string_view nan_alias;
  std::string_view alias;
};

// client/python/generate.py copies these rows into the Python package, so each has one line.
inline constexpr auto kOpTable = [] {
  using enum OpInfo::Kind;
  using enum OpInfo::Result;
  using enum OpInfo::Option;
  // clang-format off
  return std::to_array<OpInfo>({
    {Op::kSum,            "sum",             kMergeable,     kTotal,    {kFillValue, kWeights, kScatter}, "nansum"},
    {Op::kMean,           "mean",            kMergeable,     kFloat,    {kFillValue, kWeights, kScatter}, "nanmean"},
    {Op::kVar,            "var",             kMergeable,     kFloat,    {kFillValue, kWeights, kCorrection}, "nanvar"},
    {Op::kStd,            "std",             kMergeable,     kFloat,    {kFillValue, kWeights, kCorrection}, "nanstd"},
    {Op::kProd,           "prod",            kMergeable,     kTotal,    {kFillValue, kScatter}, "nanprod"},
    {Op::kAmin,           "amin",            kMergeable,     kElement,  {kFillValue, kScatter}, "nanmin", "min"},
    {Op::kAmax,           "amax",            kMergeable,     kElement,  {kFillValue, kScatter}, "nanmax", "max"},
    {Op::kArgmin,         "argmin",          kMergeable,     kPosition, {kFillValue}, "nanargmin"},
    {Op::kArgmax,         "argmax",          kMergeable,     kPosition, {kFillValue}, "nanargmax"},
    {Op::kNorm,           "norm",            kMergeable,     kFloat,    {kFillValue, kP}},
    {Op::kLogSumExp,      "logsumexp",       kMergeable,     kFloat,    {kFillValue}},
    {Op::kAll,            "all",             kMergeable,     kBool,     {kFillValue}},
    {Op::kAny,            "any",             kMergeable,     kBool,     {kFillValue}},
    {Op::kCount,          "count",           kMergeable,     kCount,    {kFillValue}},
    {Op::kCountNonzero,   "count_nonzero",   kMergeable,     kCount,    {kFillValue}},
    {Op::kCountNonfinite, "count_nonfinite", kMergeable,     kCount,    {kFillValue}},
    {Op::kQuantile,       "quantile",        kSelection,     kQuantile, {kFillValue, kWeights, kInterpolation, kApprox, kQ}, "nanquantile"},
    {Op::kMedian,         "median",          kSelection,     kQuantile, {kFillValue, kWeights, kInterpolation, kApprox}, "nanmedian"},
    {Op::kSoftmax,        "softmax",         kNormalization, kFloat,    {}},
    {Op::kLogSoftmax,     "log_softmax",     kNormalization, kFloat,    {}},
    {Op::kCumsum,         "cumsum",          kScan,          kTotal,    {kReverse, kReset, kDiscount}},
    {Op::kCumprod,        "cumprod",         kScan,          kTotal,    {kReverse, kReset}},
    {Op::kCummin,         "cummin",          kScan,          kElement,  {kFillValue, kReverse, kReset}},
    {Op::kCummax,         "cummax",          kScan,          kElement,  {kFillValue, kReverse, kReset}},
    {Op::kCumargmin,      "cumargmin",       kScan,          kPosition, {kReverse, kReset}},
    {Op::kCumargmax,      "cumargmax",       kScan,          kPosition, {kReverse, kReset}},
    {Op::kSkew,           "skew",            kMergeable,     kFloat,    {kFillValue, kWeights, kBias}},
    {Op::kKurtosis,       "kurtosis",        kMergeable,     kFloat,    {kFillValue, kWeights, kBias, kFisher}},
    {Op::kHistogram,      "histogram",       kWide,          kFrequency, {kWeights, kBins, kRange}},
    {Op::kHistogramBinEdges, "histogram_bin_edges", kWide,   kEdge,     {kWeights, kBins, kRange}, "", "edges"},
    {Op::kTopk,           "topk",            kWide,          kElement,  {kFillValue, kK, kLargest}},
    {Op::kArgtopk,        "argtopk",         kWide,          kPosition, {kFillValue, kK, kLargest}},
    {Op::kCov,            "cov",             kWide,          kFloat,    {kFillValue, kWeights, kCorrection}},
    {Op::kCorrcoef,       "corrcoef",        kWide,          kFloat,    {kFillValue, kWeights}},
    {Op::kFirst,          "first",           kMergeable,     kElement,  {kFillValue}},
    {Op::kLast,           "last",            kMergeable,     kElement,  {kFillValue}},
  });
  // clang-format on
}();

inline constexpr auto kAllOps = [] {
  std::array<Op, kOpTable.size()> ops{};
  for (size_t i = 0; i < ops.size(); ++i) ops[i] = kOpTable[i].op;
  return ops;
}();

constexpr const OpInfo& InfoOf(Op op) { return kOpTable.at(static_cast<size_t>(op) - 1); }

constexpr bool Takes(Op op, OpInfo::Option option) { return InfoOf(op).options.contains(option); }
constexpr bool TakesWeights(Op op) { return Takes(op, OpInfo::kWeights); }
constexpr bool IsWide(Op op) { return InfoOf(op).kind == OpInfo::kWide; }
constexpr bool IsMergeable(Op op) { return InfoOf(op).kind == OpInfo::kMergeable || IsWide(op); }

// Whether the result has one element for each of the input's.
constexpr bool KeepsShape(Op op) {
  return InfoOf(op).kind == OpInfo::kNormalization || InfoOf(op).kind == OpInfo::kScan;
}

// Whether the result is a value of the data's kind, and not a position, a count or a bool.
constexpr bool GivesValues(Op op) {
  const OpInfo::Result result = InfoOf(op).result;
  return result != OpInfo::kPosition && result != OpInfo::kCount && result != OpInfo::kBool;
}

// The op's name in lower case, such as "count_nonzero".
constexpr const char* OpName(Op op) { return InfoOf(op).name; }
std::optional<Op> ParseOp(std::string_view name);

// The names of the ops that take the option, joined for a message, such as "var and std".
std::string OpsThatTake(OpInfo::Option option, const char* conjunction = "and");

}  // namespace tdreduce
