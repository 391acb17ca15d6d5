#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/formats/dataset.h"
#include "tdreduce/client.h"

namespace tdreduce::cli {

enum class Command : uint8_t {
  kPrintText,
  kReduce,
  kSegmentReduce,
  kScatterReduce,
  kMerge,
  kDescribe,
  kDiff,
  kAverage,
  kInfo
};

using formats::Joining;

// Which option has named the dims.
enum class DimOption : uint8_t { kNone, kDim, kLeafDim };

// How --across-leaves combines tensors, where that would also suit a dict of single numbers. It
// decides whether JSON objects that look like rows are read as keys.
enum class Combining : uint8_t { kNothing, kAll, kGroups, kElementwise };

// Where a mask, weights, a reset, an index or a src is: under a key of the input, in a file of its
// own, or under a key of that file.
struct OperandArguments {
  std::optional<std::string> key;
  std::optional<std::string> file;

  bool given() const { return key || file; }
};

struct InputArguments {
  std::vector<std::string> files;  // None, or "-", for standard input.
  bool on_server = false;          // Whether these and the operands' files lie under its data root.
  Joining joining = Joining::kAuto;
  formats::Orient orient = formats::Orient::kDetect;
  Combining combining = Combining::kNothing;
  std::optional<int> batch_dims;
  bool skip_unsupported = false;
  std::vector<std::string> select;
  std::vector<std::string> exclude;
  OperandArguments mask;
  OperandArguments weights;
  OperandArguments reset;
  OperandArguments index;
  // Which of --index, --by and --offsets has named the index.
  IndexKind index_kind =
      IndexKind::kSegments;  // Which of --index, --by and --offsets has named it.
  OperandArguments src;
};

struct ConnectionArguments {
  std::optional<LocalOptions> local;  // If it is set no server is called, and the rest is unused.
  std::string server = "127.0.0.1:50051";
  ClientOptions options;  // Without what the files below hold, which MakeClient adds.
  bool tls = false;
  std::string tls_ca_file;
  std::string tls_cert_file;
  std::string tls_key_file;
  std::string token_file;
};

// Two tensors are close if they meet either bound.
struct Tolerance {
  double absolute = 0;  // For the largest difference.
  double relative = 0;  // For the norm of the difference over that of the first.
};

struct Arguments {
  Command command = Command::kPrintText;
  std::string text;  // The help or the version.
  InputArguments input;
  ConnectionArguments connection;
  std::vector<Reduction> reductions;  // Of kReduce, kSegmentReduce and kDescribe.
  Segments segments;                  // This and the next lack their index, which is in a file.
  Scatter scatter;
  DimOption dim_option = DimOption::kNone;
  int64_t merge_dim = 0;
  FillValue merge_fill_value;
  std::vector<double> file_weights;  // Of kAverage. Empty if all count alike.
  Tolerance tolerance;
  std::optional<size_t> sort_column;
  bool descending = false;
  CallOptions call;
  bool json = false;
  std::string output_file;
  std::string key_type;  // Of groupby, once the keys are opened. It is as in formats::Dataset.
};

inline bool IsGroupBy(const Arguments& arguments) {
  return arguments.input.index_kind == IndexKind::kKeys;
}

// The option that names an index of this kind.
constexpr const char* IndexOption(IndexKind kind) {
  return kind == IndexKind::kKeys ? "--by" : kind == IndexKind::kOffsets ? "--offsets" : "--index";
}

inline bool IsPartialName(const std::string& file) { return file.ends_with(".partial"); }

// Also reads the environment, but no files.
absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv);

}  // namespace tdreduce::cli
