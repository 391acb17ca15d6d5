#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>

#include "absl/time/clock.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/upload.h"
#include "client/cli/input/input.h"
#include "client/cli/output/listing.h"
#include "client/cli/output/report.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

// Of two tensors a and b. The defaults are those of empty ones.
struct Measures {
  double max_abs = 0;  // These two are of a - b.
  double distance = 0;
  double norm_a = 0;
  double norm_b = 0;
  double dot = 0;

  // NaN if the norm of a is past float64's range, since the quotient would then be 0 for any b.
  double RelativeNorm() const {
    return distance == 0 ? 0 : std::isinf(norm_a) ? NAN : distance / norm_a;
  }

  // Nothing if just one of them is all zeros.
  std::optional<double> Cosine() const {
    if (distance == 0) return 1;
    if (norm_a == 0 || norm_b == 0) return std::nullopt;
    // The dot product serves unless products of elements may have overflowed or underflowed. Then
    // the law of cosines does, which needs only norms, and those keep their range. It is second
    // choice because it cancels if one norm is much the greater.
    const double product = norm_a * norm_b;
    const double cosine =
        product > 0x1p-900 && product < 0x1p1000
            ? dot / product
            : (norm_a / norm_b + norm_b / norm_a - distance / norm_a * (distance / norm_b)) / 2;
    return std::clamp(cosine, -1.0, 1.0);
  }
};

constexpr std::array kMeasures = {&Measures::max_abs, &Measures::distance, &Measures::norm_a,
                                  &Measures::norm_b, &Measures::dot};

// What it takes to subtract two tensors. Each costs more than the one before.
enum class Method : uint8_t { kPlain, kLargeIntegers, kNonfinite };

// In the order of kMeasures.
std::vector<Symbol> Measure(const Symbol& a, const Symbol& b, Method method) {
  Symbol x = a.Cast(DType::kFloat64);
  Symbol y = b.Cast(DType::kFloat64);
  if (method == Method::kNonfinite) {
    // NaN or an infinity that both have in one place is no difference, and counts as 0.
    const Symbol shared = !x.IsFinite() && (x == y || (x.IsNan() && y.IsNan()));
    x = Where(shared, 0, x);
    y = Where(shared, 0, y);
  }
  Symbol difference = x - y;
  if (method == Method::kLargeIntegers) {
    // Integers past 2^53 may differ and still round to one float64. Their difference in int64 wraps
    // modulo 2^64, and so is exact whenever it is small.
    const Symbol exact = a.Cast(DType::kInt64) - b.Cast(DType::kInt64);
    difference = Where(difference.Abs() < 0x1p62, exact.Cast(DType::kFloat64), difference);
  }
  // Measures share one reading of the files only if each reads x, so y's norm is made to read it
  // too. That changes y only where x is NaN, which spoils the other measures anyway.
  const Symbol y_beside_x = Where(x.IsNan(), x, y);
  return {difference.Reduce({.op = Op::kNorm, .p = INFINITY}), difference.Norm(), x.Norm(),
          y_beside_x.Norm(), (x * y).Sum()};
}

// What the two checkpoints have under one dotted name.
struct Pair {
  std::string name;
  std::array<const Tensor*, 2> tensors = {};  // Null where the key is missing.
  std::array<int64_t, 2> leaves = {};
  Measures measures = {};

  bool IsComparable() const {
    return tensors[0] != nullptr && tensors[1] != nullptr && tensors[0]->shape == tensors[1]->shape;
  }
};

using Sides = std::array<formats::Dataset, 2>;

// A pattern need match in only one of them, so that --exclude can pass over a missing key.
absl::StatusOr<Sides> OpenSides(const InputArguments& arguments, formats::FileSet& files) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                            ResolveStandardInput(arguments.files, files));
  formats::DatasetOptions options = DatasetOptionsOf(arguments);
  options.allow_unmatched = true;
  options.names.operand = "B";
  Sides sides;
  auto& [a, b] = sides;
  TDREDUCE_ASSIGN_OR_RETURN(a, OpenDataset(files, {&paths[0], 1}, options));
  options.rows_of = &a;
  TDREDUCE_ASSIGN_OR_RETURN(b, OpenDataset(files, {&paths[1], 1}, options));
  for (const std::string& pattern : a.unmatched) {
    if (std::ranges::count(b.unmatched, pattern) == 0) continue;
    return Invalid("no key of ", a.name, " or ", b.name, " matches ", Quote(pattern));
  }
  return sides;
}

// In the order of A's keys, and then of those that only B has.
absl::StatusOr<std::vector<Pair>> PairUp(const Sides& sides) {
  std::vector<Pair> pairs;
  std::map<std::string, size_t> places;
  for (size_t side = 0; side < sides.size(); ++side) {
    int64_t leaf = 0;
    for (const auto& [name, tensor] : formats::Flatten(sides[side].value.layout)) {
      const auto [place, is_new] = places.emplace(name, pairs.size());
      Pair& pair = is_new ? pairs.emplace_back(Pair{name}) : pairs[place->second];
      if (pair.tensors[side] != nullptr) {
        return Invalid(sides[side].name, ": has two tensors named ", Quote(name));
      }
      pair.tensors[side] = tensor;
      pair.leaves[side] = leaf++;
    }
  }
  return pairs;
}

Method FirstMethodFor(const Pair& pair) {
  const DType a = pair.tensors[0]->dtype;
  const DType b = pair.tensors[1]->dtype;
  const bool are_large = !IsFloat(a) && !IsFloat(b) && std::max(SizeOf(a), SizeOf(b)) == 8;
  return are_large ? Method::kLargeIntegers : Method::kPlain;
}

class Comparison {
 public:
  Comparison(const Sides& sides, formats::FileSet& files, const Arguments& arguments,
             const Client& client)
      : sides_(sides),
        files_(files),
        client_(client),
        options_(arguments.call),
        deadline_(absl::Now() + arguments.connection.options.timeout) {}

  // Fills in the measures of the pairs.
  absl::StatusOr<Metrics> Run(std::vector<Pair>& pairs) && {
    std::map<Method, std::vector<Pair*>> groups;
    for (Pair& pair : pairs) {
      if (!pair.IsComparable() || pair.tensors[0]->elements() == 0) continue;
      groups[FirstMethodFor(pair)].push_back(&pair);
    }
    for (const auto& [method, members] : groups)
      TDREDUCE_RETURN_IF_ERROR(MeasureAll(members, method));
    std::vector<Pair*> nonfinite;
    for (Pair& pair : pairs) {
      if (std::isnan(pair.measures.max_abs)) nonfinite.push_back(&pair);
    }
    TDREDUCE_RETURN_IF_ERROR(MeasureAll(nonfinite, Method::kNonfinite));
    return metrics_;
  }

 private:
  absl::Status MeasureAll(std::span<Pair* const> pairs, Method method) {
    // A plan takes up to 28 KB for each pair, and a mixture of experts can have 90,000.
    constexpr size_t kPairsPerCall = 2048;
    for (size_t first = 0; first < pairs.size(); first += kPairsPerCall) {
      const size_t count = std::min(kPairsPerCall, pairs.size() - first);
      TDREDUCE_RETURN_IF_ERROR(MeasureInOneCall(pairs.subspan(first, count), method));
    }
    return absl::OkStatus();
  }

  absl::Status MeasureInOneCall(std::span<Pair* const> pairs, Method method) {
    GraphCall call;
    const auto input = [&](const char* name, size_t side) {
      std::vector<int64_t> leaves;
      for (const Pair* pair : pairs) leaves.push_back(pair->leaves[side]);
      return call.AddLeaves(name, sides_[side].value, leaves);
    };
    const Symbol a = input("A", 0);
    const Symbol b = input("B", 1);
    options_.timeout = std::max(deadline_ - absl::Now(), absl::Nanoseconds(1));
    TDREDUCE_ASSIGN_OR_RETURN(const Reply reply,
                              call.Evaluate(Measure(a, b, method), files_, options_, client_));
    TDREDUCE_ASSIGN_OR_RETURN(const std::vector<const Tensor*> scalars,
                              ScalarsOf(reply, kMeasures.size() * pairs.size()));
    auto next = scalars.begin();
    for (const auto measure : kMeasures) {
      for (Pair* pair : pairs) {
        const Tensor& scalar = **next++;
        pair->measures.*measure = LoadElement<double>(scalar.dtype, scalar.data, 0);
      }
    }
    if (metrics_.fallback_reason == FallbackReason::kNone) metrics_ = reply.metrics;
    return absl::OkStatus();
  }

  const Sides& sides_;
  formats::FileSet& files_;
  const Client& client_;
  CallOptions options_;
  const absl::Time deadline_;  // For all calls together.
  Metrics metrics_;
};

struct Verdict {
  const char* status;
  bool passes = false;
};

Verdict Judge(const Pair& pair, const Tolerance& tolerance) {
  if (pair.tensors[1] == nullptr) return {"only in A"};
  if (pair.tensors[0] == nullptr) return {"only in B"};
  if (!pair.IsComparable()) return {"other shape"};
  const Measures& measures = pair.measures;
  if (measures.max_abs == 0) return {"equal", true};
  // The relative norm of a real difference can underflow to 0.
  const bool is_close = measures.max_abs <= tolerance.absolute ||
                        (tolerance.relative > 0 && measures.RelativeNorm() <= tolerance.relative);
  return {is_close ? "close" : "differs", is_close};
}

// A cell for the shapes or dtypes of A and B. The table shows both only if they differ, and JSON
// always does.
Cell BothOf(const Pair& pair, Cell (*describe)(const Tensor&)) {
  const auto& [a, b] = pair.tensors;
  const Cell first = a != nullptr ? describe(*a) : Cell();
  const Cell second = b != nullptr ? describe(*b) : Cell();
  Cell both = a != nullptr ? first : second;
  if (a != nullptr && b != nullptr && first.text != second.text) both.text += " / " + second.text;
  both.json = absl::StrCat("[", first.json, ", ", second.json, "]");
  return both;
}

std::vector<Cell> RowOf(const Pair& pair, const Verdict& verdict) {
  std::vector<Cell> row = {
      Cell::OfText(pair.name), Cell::OfText(verdict.status),
      BothOf(pair, [](const Tensor& tensor) { return Cell::OfShape(tensor.shape); }),
      BothOf(pair, [](const Tensor& tensor) { return Cell::OfText(DTypeName(tensor.dtype)); })};
  if (pair.IsComparable()) {
    row.push_back(Cell::OfNumber(pair.measures.max_abs));
    row.push_back(Cell::OfNumber(pair.measures.RelativeNorm()));
    if (const auto cosine = pair.measures.Cosine()) row.push_back(Cell::OfNumber(*cosine));
  }
  row.resize(kDiffColumns.size());
  return row;
}

}  // namespace

Outcome RunDiff(const Arguments& arguments, const Client& client) {
  formats::FileSet files;
  const absl::StatusOr<Sides> sides = OpenSides(arguments.input, files);
  if (!sides.ok()) return Failure(ExitCode::kBadInput, sides.status());
  absl::StatusOr<std::vector<Pair>> pairs = PairUp(*sides);
  if (!pairs.ok()) return Failure(ExitCode::kBadInput, pairs.status());
  if (pairs->empty()) return {ExitCode::kBadInput, "there is no tensor to compare"};
  const absl::StatusOr<Metrics> metrics = Comparison(*sides, files, arguments, client).Run(*pairs);
  if (!metrics.ok()) return CallFailure(metrics.status());

  Listing rows;
  int64_t failures = 0;
  for (const Pair& pair : *pairs) {
    const Verdict verdict = Judge(pair, arguments.tolerance);
    if (!verdict.passes) ++failures;
    rows.push_back(RowOf(pair, verdict));
  }
  PrintListing(kDiffColumns, std::move(rows), arguments);
  ReportDevice(*metrics, arguments.json);
  if (failures == 0) return {};
  return {ExitCode::kDiffers,
          absl::StrCat("the checkpoints differ in ", failures, " of ", pairs->size(), " keys")};
}

}  // namespace tdreduce::cli
