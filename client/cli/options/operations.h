#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/options/arguments.h"

namespace tdreduce::cli {

// As the range of a histogram, this stands for that of the tensor's finite elements.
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

// Checks op names that are joined by commas. For an unknown one it suggests the nearest name among
// the ops and `commands`.
absl::Status CheckOpNames(const std::string& names, const std::vector<std::string>& commands);

// Gives a partial's reductions the fill value, if there is one, as --fill-value would have.
absl::Status AddFillValue(const FillValue& fill_value, std::vector<Reduction>& reductions);

// Takes the index from the one of --index, --by and --offsets that the command has. groupby is a
// segment_reduce whose index holds keys.
absl::Status ChooseIndex(const std::string& command, const OperationOptions& typed,
                         Arguments& arguments);

// Fills in the reductions, segments or scatter that `arguments.command` takes.
absl::Status ParseOperations(const OperationOptions& typed, Arguments& arguments);

// Settles what --dim means, once the input is open. That depends on its batch size and dim names,
// which the files may give.
absl::Status SuitDimsTo(const Value& input, Arguments& arguments);

}  // namespace tdreduce::cli
