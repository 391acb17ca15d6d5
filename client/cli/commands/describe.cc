#include <algorithm>

#include "client/cli/commands/commands.h"
#include "client/cli/commands/on_server.h"
#include "client/cli/commands/upload.h"
#include "client/cli/input/input.h"
#include "client/cli/output/listing.h"
#include "client/cli/output/report.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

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

// A row for each leaf of the input. The reductions are those of the last of kDescribeColumns.
absl::StatusOr<Listing> Summarize(const Value& input, const std::vector<Reduction>& reductions,
                                  const Reply& reply) {
  const std::vector<formats::NamedLeaf> leaves = formats::Flatten(input);
  const auto has_elements = [](const formats::NamedLeaf& leaf) {
    return leaf.tensor->elements() > 0;
  };
  TDREDUCE_ASSIGN_OR_RETURN(
      const std::vector<const Tensor*> scalars,
      ScalarsOf(reply, reductions.size() * std::ranges::count_if(leaves, has_elements)));
  Listing rows;
  for (const auto& [name, tensor] : leaves) {
    rows.push_back(
        {Cell::OfText(name), Cell::OfShape(tensor->shape), Cell::OfText(DTypeName(tensor->dtype))});
  }
  constexpr int64_t kZero = 0;
  auto scalar = scalars.begin();
  for (const Reduction& reduction : reductions) {
    const bool counts = InfoOf(reduction.op).result == OpInfo::kCount;
    const Cell if_empty = counts ? Cell::OfScalar({DType::kInt64, {}, &kZero}) : Cell();
    for (size_t i = 0; i < leaves.size(); ++i) {
      rows[i].push_back(has_elements(leaves[i]) ? Cell::OfScalar(**scalar++) : if_empty);
    }
  }
  return rows;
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
  absl::StatusOr<Listing> rows = Summarize(whole, arguments.reductions, *reply);
  if (!rows.ok()) return CallFailure(rows.status());
  PrintListing(kDescribeColumns, *std::move(rows), arguments, input.skipped);
  ReportDevice(reply->metrics, arguments.json);
  return {};
}

}  // namespace tdreduce::cli
