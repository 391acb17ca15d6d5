#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/formats/json.h"
#include "client/cli/input.h"
#include "client/cli/report.h"
#include "client/cli/table.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

// The statistics of one leaf of the input.
struct Summary {
  NamedTensor leaf;
  std::vector<const Tensor*> statistics;  // One scalar for each result, or null if there is none.
};

// An empty tensor has no min or max, and asking for one would fail the whole call. So the server
// gets a flat dict of the other leaves, keyed by position.
Value LeavesWithElements(const std::vector<NamedTensor>& leaves) {
  TensorDict dict;
  for (const NamedTensor& leaf : leaves) {
    if (leaf.tensor->elements() == 0) continue;
    dict.entries.push_back({std::to_string(dict.entries.size()), *leaf.tensor});
  }
  return dict;
}

absl::StatusOr<const Tensor*> ScalarAt(const Value& result, size_t position) {
  const auto* dict = std::get_if<TensorDict>(&result);
  const auto* scalar = dict != nullptr && position < dict->entries.size()
                           ? std::get_if<Tensor>(&dict->entries[position].value)
                           : nullptr;
  if (scalar != nullptr && scalar->shape.empty()) return scalar;
  return absl::InternalError("the reply does not have one number for each tensor");
}

absl::StatusOr<std::vector<Summary>> Summarize(const std::vector<NamedTensor>& leaves,
                                               const std::vector<Reduction>& reductions,
                                               const Reply& reply) {
  static constexpr int64_t kZero = 0;
  static const Tensor kNoElements{DType::kInt64, {}, &kZero};
  std::vector<Summary> summaries;
  size_t position = 0;
  for (const NamedTensor& leaf : leaves) {
    const bool empty = leaf.tensor->elements() == 0;
    Summary summary{leaf, std::vector<const Tensor*>(reductions.size())};
    for (size_t i = 0; i < reductions.size(); ++i) {
      if (!empty) {
        TDREDUCE_ASSIGN_OR_RETURN(summary.statistics[i],
                                  ScalarAt(reply.results[i].value, position));
      } else if (reductions[i].op == Op::kCount || reductions[i].op == Op::kCountNonfinite) {
        summary.statistics[i] = &kNoElements;
      }
    }
    if (!empty) ++position;
    summaries.push_back(std::move(summary));
  }
  return summaries;
}

void PrintAsTable(const std::vector<Summary>& summaries, const std::vector<Result>& results) {
  std::vector<Row> rows = {{"key", "shape", "dtype"}};
  const size_t text_columns = rows.front().size();
  for (const Result& result : results) rows.front().push_back(result.name);
  for (const auto& [leaf, statistics] : summaries) {
    Row row = {leaf.name, FormatShape(leaf.tensor->shape), DTypeName(leaf.tensor->dtype)};
    for (const Tensor* scalar : statistics) {
      row.push_back(scalar != nullptr ? BriefElement(*scalar, 0) : "-");
    }
    rows.push_back(std::move(row));
  }
  PrintTable(rows, text_columns, std::cout);
}

// A list with the table's rows as objects.
void PrintAsJson(const std::vector<Summary>& summaries, const std::vector<Result>& results) {
  const char* separator = "\n";
  std::cout << '[';
  for (const auto& [leaf, statistics] : summaries) {
    std::cout << std::exchange(separator, ",\n") << R"(  {"key": )" << JsonString(leaf.name)
              << R"(, "shape": )" << FormatShape(leaf.tensor->shape) << R"(, "dtype": )"
              << JsonString(DTypeName(leaf.tensor->dtype));
    for (size_t i = 0; i < results.size(); ++i) {
      std::cout << ", " << JsonString(results[i].name) << ": "
                << (statistics[i] != nullptr ? JsonElement(*statistics[i], 0) : "null");
    }
    std::cout << '}';
  }
  std::cout << "\n]\n";
}

}  // namespace

Outcome RunDescribe(const Arguments& arguments, const Client& client) {
  const absl::StatusOr<Input> input = LoadInput(arguments.input);
  if (!input.ok()) return Failure(ExitCode::kBadInput, input.status());
  const std::vector<NamedTensor> leaves = Flatten(input->contents.value);
  const absl::StatusOr<Reply> reply =
      client.Reduce(LeavesWithElements(leaves), arguments.reductions, arguments.call);
  if (!reply.ok()) return CallFailure(reply.status());
  const auto summaries = Summarize(leaves, arguments.reductions, *reply);
  if (!summaries.ok()) return CallFailure(summaries.status());
  (arguments.json ? PrintAsJson : PrintAsTable)(*summaries, reply->results);
  ReportDevice(reply->metrics, arguments.json);
  return {};
}

}  // namespace tdreduce::cli
