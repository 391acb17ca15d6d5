#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <new>

#include "client/cli/commands/commands.h"
#include "client/cli/commands/connection.h"
#include "client/cli/output/output.h"
#include "client/cli/output/table.h"

namespace tdreduce::cli {
namespace {

Outcome Run(int argc, const char* const* argv) {
  const absl::StatusOr<Arguments> arguments = ParseArguments(argc, argv);
  if (!arguments.ok()) return Failure(ExitCode::kUsage, arguments.status());
  if (arguments->command == Command::kPrintText) {
    std::cout << arguments->text;
    return {};
  }
  const absl::StatusOr<Client> client = MakeClient(arguments->connection);
  if (absl::IsFailedPrecondition(client.status())) return CallFailure(client.status());  // No GPU.
  if (!client.ok()) return Failure(ExitCode::kUsage, client.status());
  if (Outcome refusal = CheckOutput(*arguments); refusal.code != ExitCode::kOk) return refusal;
  if (arguments->command == Command::kInfo) return RunInfo(*arguments, *client);
  if (arguments->command == Command::kDescribe) return RunDescribe(*arguments, *client);
  if (arguments->command == Command::kDiff) return RunDiff(*arguments, *client);
  if (arguments->command == Command::kAverage) return RunAverage(*arguments, *client);
  if (arguments->command == Command::kMerge) return RunMerge(*arguments, *client);
  return RunReduce(*arguments, *client);
}

int Main(int argc, const char* const* argv) {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // Keys are UTF-8, whatever the user's locale.
  setenv("GRPC_VERBOSITY", "NONE", 0);  // Its log repeats each error in its own words.
  std::signal(SIGXFSZ, SIG_IGN);        // A write past `ulimit -f` then fails like any other.
  std::ios::sync_with_stdio(false);

  Outcome outcome;
  try {
    outcome = Run(argc, argv);
  } catch (const std::bad_alloc&) {
    outcome = {ExitCode::kFailed, "out of memory"};
  }
  if (!std::cout.flush()) outcome = {ExitCode::kCannotWrite, "cannot write to standard output"};
  if (outcome.code != ExitCode::kOk)
    std::cerr << "tdreduce: " << Printable(outcome.message) << '\n';
  if (outcome.code == ExitCode::kUsage) std::cerr << "Try tdreduce --help.\n";
  return static_cast<int>(outcome.code);
}

}  // namespace
}  // namespace tdreduce::cli

int main(int argc, char** argv) { return tdreduce::cli::Main(argc, argv); }
