#include "client/cli/commands/histogram.h"

#include <iostream>

#include "client/cli/commands/upload.h"
#include "client/cli/options/operations.h"
#include "client/cli/output/bars.h"
#include "client/cli/output/report.h"
#include "client/cli/output/table.h"
#include "engine/tensor/element.h"

namespace tdreduce::cli {
namespace {

enum PicturePart : uint8_t { kBinCounts, kBinEdges, kElementDType, kNonfiniteCounts };

// A reduction for each PicturePart. The count of non-finite elements is there only if the bins span
// all finite ones, so that it tells all that they leave out.
std::vector<Reduction> PictureReductions(Reduction histogram) {
  if (histogram.edges.empty() && !histogram.range) histogram.range = kFiniteRange;
  std::vector<Reduction> reductions = {histogram};
  const auto add = [&](Op op) -> Reduction& {
    Reduction& reduction = reductions.emplace_back(histogram);
    reduction.op = op;
    reduction.name.clear();
    reduction.output_dtype.reset();
    reduction.ignore_weights = true;
    for (const OpOption& option : kOpOptions) {
      if (!Takes(op, option.option)) option.clear(reduction);
    }
    return reduction;
  };
  add(Op::kHistogramBinEdges);
  // A top-k of 0 reads nothing. Its empty result tells the dtype of the elements, even where
  // tensors are pooled.
  add(Op::kTopk).k = 0;
  if (histogram.range == kFiniteRange) add(Op::kCountNonfinite);
  return reductions;
}

void PrintNonfinite(const Tensor& counts) {
  int64_t total = 0;
  for (int64_t i = 0; i < counts.elements(); ++i) {
    total += LoadElement<int64_t>(counts.dtype, counts.data, i);
  }
  if (total > 0) std::cout << "NaN or infinite, and so in no bin: " << total << '\n';
}

}  // namespace

bool DrawsHistograms(const Arguments& arguments) {
  return arguments.command == Command::kReduce && arguments.reductions.size() == 1 &&
         arguments.reductions.front().op == Op::kHistogram && !arguments.json &&
         arguments.output_file.empty() && !arguments.call.validate_only;
}

Outcome DrawHistograms(Arguments arguments, const Input& input, const Client& client) {
  arguments.reductions = PictureReductions(arguments.reductions.front());
  const absl::StatusOr<Reply> reply = Upload(arguments, input, client);
  if (!reply.ok()) return CallFailure(reply.status());
  const absl::StatusOr<ResultLeaves> parts = LeavesOf(*reply, arguments.reductions.size());
  if (!parts.ok()) return CallFailure(parts.status());

  for (size_t i = 0; i < parts->front().size(); ++i) {
    const auto part = [&](PicturePart which) -> const Tensor& {
      return *(*parts)[which][i].tensor;
    };
    const TensorHistogram histogram{part(kBinCounts), part(kBinEdges), part(kElementDType).dtype,
                                    arguments.reductions.front().edges.empty()};
    if (!histogram.IsWellFormed()) return CallFailure(MisshapenReply());
    if (std::holds_alternative<TensorDict>(reply->results.front().value)) {
      if (i > 0) std::cout << '\n';
      PrintTable({Row{parts->front()[i].name}}, 1, std::cout);
    }
    PrintBars(histogram);
    if (parts->size() > kNonfiniteCounts) PrintNonfinite(part(kNonfiniteCounts));
  }
  ReportDevice(reply->metrics, /*json=*/false);
  return {};
}

}  // namespace tdreduce::cli
