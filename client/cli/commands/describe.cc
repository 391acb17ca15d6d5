#include <algorithm>

#include "client/cli/commands/commands.h"
#include "client/cli/commands/on_server.h"
#include "client/cli/commands/upload.h"
#include "client/cli/input/input.h"
#include "client/cli/output/bars.h"
#include "client/cli/output/listing.h"
#include "client/cli/output/report.h"
#include "engine/formats/json.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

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

Cell CountCell(int64_t count) { return Cell::OfScalar({DType::kInt64, {}, &count}); }

std::string JsonList(const Tensor& tensor) {
  std::string list = "[";
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    absl::StrAppend(&list, i > 0 ? ", " : "", formats::JsonElement(tensor, i));
  }
  return list + "]";
}

// Its edges have the digits of a float64, so that they read back as they are.
Cell HistogramCell(const TensorHistogram& histogram) {
  if (histogram.IsEmpty()) return {};
  std::vector<double> edges(histogram.edges.elements());
  for (int64_t i = 0; double& edge : edges) {
    edge = LoadElement<double>(histogram.edges.dtype, histogram.edges.data, i++);
  }
  return {Sparkline(histogram, 0),
          absl::StrCat(R"({"counts": )", JsonList(histogram.counts), R"(, "edges": )",
                       JsonList({DType::kFloat64, histogram.edges.shape, edges.data()}), "}")};
}

void AddEmptyCells(const std::vector<Reduction>& reductions, std::vector<Cell>& row) {
  for (const Reduction& reduction : reductions) {
    if (reduction.op == Op::kHistogramBinEdges) continue;
    row.insert(row.end(), std::max<size_t>(reduction.quantiles.size(), 1),
               InfoOf(reduction.op).result == OpInfo::kCount ? CountCell(0) : Cell());
  }
}

// Appends the cells of one leaf to its row. The first reduction must be the count, since the zeros
// are the count less the nonzeros. A histogram's edges must come right after the histogram.
absl::Status AddCells(const std::vector<Reduction>& reductions, const ResultLeaves& results,
                      size_t leaf, DType dtype, std::vector<Cell>& row) {
  const auto result = [&](size_t i) -> const Tensor& { return *results[i][leaf].tensor; };
  const auto count = [&](size_t i) {
    return LoadElement<int64_t>(result(i).dtype, result(i).data, 0);
  };
  for (size_t i = 0; i < reductions.size(); ++i) {
    const Tensor& tensor = result(i);
    if (reductions[i].op == Op::kHistogram) {
      const TensorHistogram histogram{tensor, result(++i), dtype};
      if (!histogram.IsWellFormed() || histogram.cells() != 1) return MisshapenReply();
      row.push_back(HistogramCell(histogram));
    } else if (tensor.elements() != std::max<int64_t>(std::ssize(reductions[i].quantiles), 1)) {
      return MisshapenReply();
    } else if (reductions[i].op == Op::kCountNonzero) {
      row.push_back(CountCell(count(0) - count(i)));
    } else {
      const auto* const first = static_cast<const std::byte*>(tensor.data);
      for (int64_t offset = 0; offset < tensor.bytes(); offset += SizeOf(tensor.dtype)) {
        row.push_back(Cell::OfScalar({tensor.dtype, {}, first + offset}));
      }
    }
  }
  return absl::OkStatus();
}

// A row of DescribeColumns for each leaf of the input.
absl::StatusOr<Listing> Summarize(const Value& input, const std::vector<Reduction>& reductions,
                                  const Reply& reply) {
  TDREDUCE_ASSIGN_OR_RETURN(const ResultLeaves results, LeavesOf(reply, reductions.size()));
  Listing rows;
  size_t leaf = 0;
  for (const auto& [name, tensor] : formats::Flatten(input)) {
    rows.push_back(
        {Cell::OfText(name), Cell::OfShape(tensor->shape), Cell::OfText(DTypeName(tensor->dtype))});
    if (tensor->elements() == 0) {
      AddEmptyCells(reductions, rows.back());
      continue;
    }
    if (leaf == results.front().size()) return MisshapenReply();
    TDREDUCE_RETURN_IF_ERROR(AddCells(reductions, results, leaf++, tensor->dtype, rows.back()));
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
  PrintListing(DescribeColumns(arguments.reductions), *std::move(rows), arguments, input.skipped);
  ReportDevice(reply->metrics, arguments.json);
  return {};
}

}  // namespace tdreduce::cli
