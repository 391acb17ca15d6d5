#pragma once

#include "client/cli/arguments.h"
#include "client/cli/files.h"
#include "client/cli/formats/contents.h"

namespace tdreduce::cli {

struct Input {
  FileBytes file;
  Contents contents;
};

// Reads the selected tensors, so that the others are neither decoded nor uploaded, and sets the
// batch size. Errors name the file.
absl::StatusOr<Input> LoadInput(const InputArguments& arguments);

}  // namespace tdreduce::cli
