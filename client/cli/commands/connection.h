#pragma once

#include "client/cli/options/arguments.h"
#include "tdreduce/client.h"

namespace tdreduce::cli {

// Reads the certificates and the token. It does not contact the server.
absl::StatusOr<Client> MakeClient(const ConnectionArguments& arguments);

}  // namespace tdreduce::cli
