#pragma once

#include "client/cli/options/arguments.h"
#include "tdreduce/client.h"

namespace tdreduce::cli {

// For a server it reads the certificates and the token, and does not yet connect.
absl::StatusOr<Client> MakeClient(const ConnectionArguments& arguments);

}  // namespace tdreduce::cli
