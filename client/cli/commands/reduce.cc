#include <set>

#include "client/cli/commands/commands.h"
#include "client/cli/commands/histogram.h"
#include "client/cli/commands/on_server.h"
#include "client/cli/commands/precision.h"
#include "client/cli/commands/upload.h"
#include "client/cli/input/input.h"
#include "client/cli/options/operations.h"
#include "client/cli/output/output.h"
#include "engine/formats/conversion.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

// A scatter's result has the input's dtype, and JSON's is int64 only because its numbers happen to
// be whole. That must neither keep fractions out nor round a mean.
absl::Status AllowFractions(Input& input, Op op) {
  std::set<std::string> float_sources;
  for (const auto& [name, tensor] : formats::Flatten(input.src->layout)) {
    if (tensor->dtype == DType::kFloat64) float_sources.insert(name);
  }
  const bool for_all = op == Op::kMean || (std::holds_alternative<Tensor>(input.src->layout) &&
                                           !float_sources.empty());
  auto reader = input.value.readers.begin();
  for (const auto& [name, tensor] : formats::Flatten(input.value.layout)) {
    if (tensor->dtype != DType::kBool && (for_all || float_sources.contains(name))) {
      const absl::StatusOr<std::shared_ptr<formats::TensorReader>> floats =
          ConvertExactly(*reader, DType::kFloat64);
      if (!floats.ok()) return Within(input.name, floats.status());
      *reader = *floats;
    }
    ++reader;
  }
  UpdateDTypes(input.value);
  return absl::OkStatus();
}

}  // namespace

Outcome RunReduce(Arguments arguments, const Client& client) {
  Input input;
  if (Outcome refusal = OpenOrInspect(arguments.input, client, input);
      refusal.code != ExitCode::kOk) {
    return refusal;
  }
  if (const absl::Status status = SuitDimsTo(input.value.layout, arguments); !status.ok()) {
    return Failure(ExitCode::kUsage, status);
  }
  if (input.src && input.is_json) {
    const absl::Status status = AllowFractions(input, arguments.scatter.op);
    if (!status.ok()) return Failure(ExitCode::kBadInput, status);
  }
  if (DrawsHistograms(arguments)) return DrawHistograms(arguments, input, client);
  if (GivesText(arguments)) WidenResults(input, arguments.reductions);
  arguments.key_type = input.key_type;
  const bool spells_keys = IsGroupBy(arguments) && GivesText(arguments);
  if (arguments.output_file.empty() || arguments.call.return_partial || spells_keys) {
    return Conclude(Upload(arguments, input, client), arguments);
  }
  ResultFile file(arguments.output_file);
  return Conclude(Upload(arguments, input, client, &file), file, arguments);
}

}  // namespace tdreduce::cli
