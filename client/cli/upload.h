#pragma once

#include "client/cli/arguments.h"
#include "client/cli/input.h"
#include "client/cli/outcome.h"
#include "tdreduce/client.h"

namespace tdreduce::cli {

// Reads what the call sends. Tensors that are over the server's limit on a message are refused
// before they are unpacked.
Outcome LoadForUpload(const Arguments& arguments, const Client& client, Input& input);

// Makes the call that the command stands for.
absl::StatusOr<Reply> Upload(const Arguments& arguments, const Input& input, const Client& client);

}  // namespace tdreduce::cli
