#include <iostream>

#include "absl/strings/strip.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/on_server.h"
#include "client/cli/commands/upload.h"
#include "client/cli/input/input.h"
#include "client/cli/output/report.h"
#include "client/cli/output/table.h"
#include "engine/formats/json.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

// The statistics of one leaf of the input.
struct Summary {
  formats::NamedLeaf leaf;
  std::vector<const Tensor*> statistics;  // One scalar for each result, or null if there is none.
};

// An empty tensor has no min or max, and asking for one would fail the whole call.
void DropEmptyTensors(Value& value) {
  const auto empty = [](const Value& item) {
    return std::holds_alternative<Tensor>(item) && std::get<Tensor>(item).elements() == 0;
  };
  if (empty(value)) value.emplace<TensorDict>();
  auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return;
  std::erase_if(dict->entries, [&](const Entry& entry) { return empty(entry.value); });
  for (Entry& entry : dict->entries) DropEmptyTensors(entry.value);
}

absl::StatusOr<std::vector<Summary>> Summarize(const Value& input,
                                               const std::vector<Reduction>& reductions,
                                               const Reply& reply) {
  static constexpr int64_t kZero = 0;
  static const Tensor kNoElements{DType::kInt64, {}, &kZero};
  std::vector<Summary> summaries;
  for (formats::NamedLeaf& leaf : formats::Flatten(input)) summaries.push_back({std::move(leaf)});
  for (size_t i = 0; i < reductions.size(); ++i) {
    const bool counts = reductions[i].op == Op::kCount || reductions[i].op == Op::kCountNonfinite;
    const std::vector<formats::NamedLeaf> scalars = formats::Flatten(reply.results[i].value);
    auto next = scalars.begin();
    for (auto& [leaf, statistics] : summaries) {
      if (leaf.tensor->elements() == 0) {
        statistics.push_back(counts ? &kNoElements : nullptr);
      } else if (next != scalars.end() && next->tensor->shape.empty()) {
        statistics.push_back((next++)->tensor);
      } else {
        return absl::InternalError("the reply does not have one number for each tensor");
      }
    }
  }
  return summaries;
}

void PrintAsTable(const std::vector<Summary>& summaries, const std::vector<Result>& results,
                  const std::vector<formats::Skipped>& skipped) {
  std::vector<Row> rows = {{"key", "shape", "dtype"}};
  const size_t text_columns = rows.front().size();
  for (const Result& result : results) {
    rows.front().emplace_back(absl::StripPrefix(result.name, "count_"));
  }
  for (const auto& [leaf, statistics] : summaries) {
    Row row = {leaf.name, FormatShape(leaf.tensor->shape), DTypeName(leaf.tensor->dtype)};
    for (const Tensor* scalar : statistics) {
      row.push_back(scalar != nullptr ? BriefElement(*scalar, 0) : "-");
    }
    rows.push_back(std::move(row));
  }
  PrintTable(rows, text_columns, std::cout);
  for (const formats::Skipped& entry : skipped) {
    std::cout << Printable("skipped " + FormatPath(entry.path) + ": " + entry.reason) << '\n';
  }
}

// A list with the table's rows as objects.
void PrintAsJson(const std::vector<Summary>& summaries, const std::vector<Result>& results,
                 const std::vector<formats::Skipped>& skipped) {
  const char* separator = "\n";
  std::cout << '[';
  for (const auto& [leaf, statistics] : summaries) {
    std::cout << std::exchange(separator, ",\n") << R"(  {"key": )"
              << formats::JsonString(leaf.name) << R"(, "shape": )"
              << FormatShape(leaf.tensor->shape) << R"(, "dtype": )"
              << formats::JsonString(DTypeName(leaf.tensor->dtype));
    for (size_t i = 0; i < results.size(); ++i) {
      std::cout << ", " << formats::JsonString(results[i].name) << ": "
                << (statistics[i] != nullptr ? formats::JsonElement(*statistics[i], 0) : "null");
    }
    std::cout << '}';
  }
  for (const formats::Skipped& entry : skipped) {
    std::cout << std::exchange(separator, ",\n") << R"(  {"key": )"
              << formats::JsonString(formats::DottedName(entry.path)) << R"(, "skipped": )"
              << formats::JsonString(entry.reason) << '}';
  }
  std::cout << "\n]\n";
}

}  // namespace

Outcome RunDescribe(const Arguments& arguments, const Client& client) {
  Input input;
  if (Outcome refusal = OpenOrInspect(arguments.input, client, input);
      refusal.code != ExitCode::kOk) {
    return refusal;
  }
  const Value whole = input.value.layout;
  DropEmptyTensors(input.value.layout);
  std::erase_if(input.value.readers,
                [](const auto& reader) { return ElementsOf(reader->shape()) == 0; });
  const absl::StatusOr<Reply> reply = Upload(arguments, input, client);
  if (!reply.ok()) return CallFailure(reply.status());
  const auto summaries = Summarize(whole, arguments.reductions, *reply);
  if (!summaries.ok()) return CallFailure(summaries.status());
  (arguments.json ? PrintAsJson : PrintAsTable)(*summaries, reply->results, input.skipped);
  ReportDevice(reply->metrics, arguments.json);
  return {};
}

}  // namespace tdreduce::cli
