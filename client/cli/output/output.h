#pragma once

#include "client/cli/options/arguments.h"
#include "client/cli/outcome.h"
#include "client/cli/output/result_file.h"
#include "tdreduce/client.h"

// Where results go: into a table, JSON or the file of --output.
namespace tdreduce::cli {

// Checks that --output can be written. It runs before the call, so that a mistyped path does not
// cost an upload.
Outcome CheckOutput(const Arguments& arguments);

// Prints or saves the reply, or passes on its error.
Outcome Conclude(const absl::StatusOr<Reply>& reply, const Arguments& arguments);
// The same for a call whose results went to `file`.
Outcome Conclude(const absl::StatusOr<Reply>& reply, ResultFile& file, const Arguments& arguments);

}  // namespace tdreduce::cli
