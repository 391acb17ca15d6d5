#pragma once

#include "client/cli/arguments.h"
#include "client/cli/input.h"
#include "tdreduce/client.h"

namespace tdreduce::cli {

// Makes the call that the command stands for. Tensors that
// are over the server's limit on a message are refused before they are sent.
absl::StatusOr<Reply> Upload(const Arguments& arguments, const Input& input, const Client& client);

}  // namespace tdreduce::cli
