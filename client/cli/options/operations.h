#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/options/arguments.h"

namespace tdreduce::cli {

// It stands for the range of a tensor's finite elements.
inline constexpr Interval kFiniteRange = {-std::numeric_limits<double>::infinity(),
                                          std::numeric_limits<double>::infinity()};

// The options that say what to compute, as they were typed.
struct OperationOptions {
  std::string ops = "sum";  // Joined by commas.
  std::vector<std::string> dims;
  std::vector<std::string> leaf_dims;
  std::vector<std::string> quantiles;
  std::optional<std::string> bins;
  std::optional<std::string> range;
  std::optional<std::string> interpolation;
  std::optional<std::string> dtype;
  std::optional<std::string> ignore_weights;
  std::optional<std::string> index_shape;
  OperandArguments by;
  OperandArguments offsets;
  std::optional<std::string> fill_value;
  std::optional<int64_t> group_depth;
  std::string group_separator = ".";
  bool zeros = false;  // These two ask describe for a column.
  bool histogram = false;
  Reduction shared;  // What all ops share and needs no parsing.
};

// The lines of the help that list the ops.
std::string OpsHelp();

// Checks names joined by commas. For an unknown one it suggests the nearest op or of `commands`.
absl::Status CheckOpNames(const std::string& names, const std::vector<std::string>& commands);

// Gives a partial's reductions the fill value, if there is one, as --fill-value would have.
absl::Status AddFillValue(const FillValue& fill_value, std::vector<Reduction>& reductions);

// Takes the index from the one of --index, --by and --offsets that the command has. groupby is a
// segment_reduce whose index holds keys.
absl::Status ChooseIndex(const std::string& command, const OperationOptions& typed,
                         Arguments& arguments);

// Fills in the reductions, segments or scatter that `arguments.command` takes.
absl::Status ParseOperations(const OperationOptions& typed, Arguments& arguments);

// What --dim means depends on the input's batch size and dim names, which its files may give.
absl::Status SuitDimsTo(const Value& input, Arguments& arguments);

}  // namespace tdreduce::cli
