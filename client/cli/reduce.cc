#include "client/cli/commands.h"
#include "client/cli/input.h"
#include "client/cli/output.h"
#include "client/cli/upload.h"

namespace tdreduce::cli {

Outcome RunReduce(const Arguments& arguments, const Client& client) {
  const absl::StatusOr<Input> input = OpenInput(arguments.input);
  if (!input.ok()) return Failure(ExitCode::kBadInput, input.status());
  return Conclude(Upload(arguments, *input, client), arguments);
}

}  // namespace tdreduce::cli
