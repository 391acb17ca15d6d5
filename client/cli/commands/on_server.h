#pragma once

#include "client/cli/input/input.h"
#include "client/cli/options/arguments.h"
#include "client/cli/outcome.h"
#include "engine/core/source.h"
#include "tdreduce/client.h"

// Commands whose files lie on the server.
namespace tdreduce::cli {

// OpenInput, or with --on-server the outline of the input, which then has no readers.
Outcome OpenOrInspect(const InputArguments& arguments, const Client& client, Input& input);

// As Upload, for such an input. Entries that the caller has removed from its layout are left out of
// the call.
absl::StatusOr<Reply> CallOnServer(const Arguments& arguments, const Input& input,
                                   const Client& client, core::Sink* sink);

}  // namespace tdreduce::cli
