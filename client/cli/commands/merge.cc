#include "absl/strings/strip.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/precision.h"
#include "client/cli/input/input.h"
#include "client/cli/options/operations.h"
#include "client/cli/output/output.h"
#include "client/cpp/executor.h"
#include "engine/formats/formats.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

absl::StatusOr<PartialResult> ReadPartial(formats::Bytes& file, const FillValue& fill_value) {
  TDREDUCE_ASSIGN_OR_RETURN(const std::string start, file.Text(0, formats::kTellingBytes));
  if (start.empty()) return Invalid("is empty");
  if (start.starts_with('{') || start.starts_with('[') ||
      !formats::DetectFormat(file, "").is_text) {
    return Invalid("holds tensors; merge takes what --output NAME.partial wrote");
  }
  TDREDUCE_ASSIGN_OR_RETURN(const std::string bytes, file.Text());
  TDREDUCE_ASSIGN_OR_RETURN(PartialResult partial, ParsePartial(bytes));
  TDREDUCE_RETURN_IF_ERROR(AddFillValue(fill_value, partial.contents.reductions));
  return partial;
}

// The server knows a partial only by its number.
absl::Status WithFileName(const absl::Status& error, const std::vector<std::string>& files) {
  for (size_t i = 0; i < files.size(); ++i) {
    absl::string_view cause = error.message();
    if (absl::ConsumePrefix(&cause, absl::StrCat("partials[", i, "]"))) {
      return {error.code(), absl::StrCat(files[i], cause)};
    }
  }
  return error;
}

}  // namespace

Outcome RunMerge(const Arguments& arguments, const Client& client) {
  formats::FileSet set;
  const absl::StatusOr<std::vector<std::string>> files =
      ResolveStandardInput(arguments.input.files, set);
  if (!files.ok()) return Failure(ExitCode::kBadInput, files.status());
  std::vector<std::shared_ptr<formats::Bytes>> opened;
  for (const std::string& name : *files) {
    const absl::StatusOr<std::shared_ptr<formats::Bytes>> bytes = set.Open(name);
    if (!bytes.ok()) return Failure(ExitCode::kBadInput, Within(name, bytes.status()));
    opened.push_back(*bytes);
  }
  const auto load = [&](int64_t number) -> absl::StatusOr<PartialResult> {
    const std::string& name = (*files)[number];
    absl::StatusOr<PartialResult> partial =
        ReadPartial(*opened[number], arguments.merge_fill_value);
    if (!partial.ok()) return Within(name, absl::DataLossError(partial.status().message()));
    if (GivesText(arguments)) WidenResults(partial->contents);
    return partial;
  };
  const absl::StatusOr<Reply> reply =
      Executor::Of(client).Merge({std::ssize(*files), load, arguments.merge_dim}, arguments.call);
  if (const absl::Status status = set.CheckUnchanged(); !status.ok()) return CallFailure(status);
  return reply.ok() ? Conclude(reply, arguments)
                    : CallFailure(WithFileName(reply.status(), *files));
}

}  // namespace tdreduce::cli
