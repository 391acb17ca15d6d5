#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/options/arguments.h"
#include "engine/formats/bytes.h"
#include "engine/formats/tensor_reader.h"

namespace tdreduce::cli {

struct InputFile {
  std::string name;
  std::shared_ptr<formats::Bytes> bytes;
};

// A reader that cannot be read gives DATA_LOSS, and names its file.
struct Input {
  formats::LazyValue value;
  std::optional<formats::LazyValue> mask;
  std::optional<formats::LazyValue> weights;
  std::optional<formats::LazyValue> index;  // Always a tensor.
  std::optional<formats::LazyValue> src;
  std::vector<InputFile> files;
  bool is_json = false;  // Whether all of `value` is from JSON.
};

// The files that the command names, or else standard input. Errors name the file.
absl::StatusOr<std::vector<InputFile>> OpenFiles(const std::vector<std::string>& paths);

// DATA_LOSS, with its name, if one of the files has changed since it was opened.
absl::Status CheckUnchanged(const std::vector<InputFile>& files);

// Finds the selected tensors, so that the others are neither decoded nor uploaded, joins the shards
// and sets the batch size. A key that serves as an operand is not part of the value, unless
// --select has its very name. A mask of integers becomes bool. Operands' labelled rows are aligned
// with the input's. Errors name the file. Says on standard error how it joined the shards.
absl::StatusOr<Input> OpenInput(const InputArguments& arguments);

}  // namespace tdreduce::cli
