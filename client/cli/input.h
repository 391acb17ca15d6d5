#pragma once

#include <optional>
#include <vector>

#include "client/cli/arguments.h"
#include "client/cli/files.h"
#include "client/cli/formats/contents.h"

namespace tdreduce::cli {

struct Input {
  Value value;
  Weighting weighting;
  std::optional<Value> index;  // Always a tensor.
  std::optional<Value> src;

  bool packed = false;  // Some tensors come from an archive, and have no elements yet.

  // What the tensors point into.
  std::vector<FileBytes> files;
  std::vector<Storage> storage;
};

// Reads the selected tensors, so that the others are neither decoded nor uploaded, and sets the
// batch size. A key that serves as an operand is not part of the value, unless --select has its
// very name. A mask of integers becomes bool. Errors name the file.
absl::StatusOr<Input> LoadInput(const InputArguments& arguments);

// Gives the tensors of archives their elements, which can take a thousand times the file's size.
absl::StatusOr<Input> Unpack(const InputArguments& arguments, Input input, bool index_only);

}  // namespace tdreduce::cli
