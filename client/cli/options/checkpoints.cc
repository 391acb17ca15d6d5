#include "client/cli/options/checkpoints.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/options/columns.h"
#include "client/cli/options/numbers.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

absl::StatusOr<size_t> FindColumn(const std::string& name, std::span<const Column> columns) {
  std::vector<std::string> titles;
  for (const Column& column : columns) {
    if (name == column.title || name == column.json_key) return titles.size();
    titles.push_back(column.title);
  }
  return Invalid("unknown --sort ", Quote(name), "; the columns are ", absl::StrJoin(titles, ", "));
}

absl::Status CheckDiff(const Arguments& arguments) {
  if (const size_t files = arguments.input.files.size(); files != 2) {
    return Invalid("diff takes two checkpoints, not ", files,
                   "; for one in shards, name its folder or quote a glob");
  }
  const auto [absolute, relative] = arguments.tolerance;
  if (!(absolute >= 0)) return Invalid("--atol is ", absolute, "; expected 0 or more");
  if (!(relative >= 0)) return Invalid("--rtol is ", relative, "; expected 0 or more");
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> ParseFileWeights(const std::string& list) {
  std::vector<double> weights;
  for (const absl::string_view word : absl::StrSplit(list, ',')) {
    const double weight = ParseNumber<double>(word).value_or(NAN);
    if (!std::isfinite(weight) || weight < 0) {
      return Invalid("--weights is ", Quote(list), "; expected numbers of 0 or more, such as 1,3");
    }
    weights.push_back(weight);
  }
  if (std::ranges::max(weights) == 0) return Invalid("--weights are all 0");
  return weights;
}

absl::Status ParseAverage(Arguments& arguments) {
  if (arguments.input.files.empty()) return Invalid("average needs the checkpoints as FILEs");
  if (arguments.output_file.empty()) return Invalid("average needs --output");
  if (arguments.call.return_partial) return Invalid("average has no partial results");
  arguments.input.joining = Joining::kStack;
  // --weights was parsed as a key, which it is for other commands. Here it is a list of numbers.
  if (const auto list = std::exchange(arguments.input.weights.key, std::nullopt)) {
    TDREDUCE_ASSIGN_OR_RETURN(arguments.file_weights, ParseFileWeights(*list));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseCheckpointOptions(const std::optional<std::string>& sort, Arguments& arguments) {
  const bool is_diff = arguments.command == Command::kDiff;
  if (sort) {
    TDREDUCE_ASSIGN_OR_RETURN(arguments.sort_column,
                              is_diff ? FindColumn(*sort, kDiffColumns)
                                      : FindColumn(*sort, DescribeColumns(arguments.reductions)));
  }
  if (is_diff) return CheckDiff(arguments);
  return arguments.command == Command::kAverage ? ParseAverage(arguments) : absl::OkStatus();
}

}  // namespace tdreduce::cli
