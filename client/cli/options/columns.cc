#include "client/cli/options/columns.h"

#include "absl/strings/str_format.h"

namespace tdreduce::cli {

std::string QuantileTitle(double q) { return absl::StrFormat("%.12g%%", 100 * q + 0.0); }

std::vector<Column> DescribeColumns(std::span<const Reduction> reductions) {
  std::vector<Column> columns = {Column{"key"}, Column{"shape"}, Column{"dtype"}};
  for (const Reduction& reduction : reductions) {
    if (reduction.op == Op::kQuantile) {
      for (const double q : reduction.quantiles) columns.push_back({QuantileTitle(q), true});
    } else if (reduction.op == Op::kCountNonfinite) {
      columns.push_back({"nonfinite", true, reduction.name});
    } else if (reduction.op != Op::kHistogramBinEdges) {
      columns.push_back({reduction.name, reduction.op != Op::kHistogram});
    }
  }
  return columns;
}

}  // namespace tdreduce::cli
