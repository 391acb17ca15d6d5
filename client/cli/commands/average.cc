#include <map>

#include "client/cli/commands/commands.h"
#include "client/cli/commands/upload.h"
#include "client/cli/input/input.h"
#include "client/cli/output/output.h"
#include "engine/support/status.h"

namespace tdreduce::cli {
namespace {

// The weighted mean along dim 0, rounded once to `dtype`.
Symbol Average(const Symbol& stacked, DType dtype, const Symbol::Weighting& weighting) {
  const LeafDims files{{0}};
  Reduction reduction{.op = Op::kMean, .axes = files};
  reduction.output_dtype = IsFloat(dtype) && !IsFloat8(dtype) ? dtype : DType::kFloat64;
  if (weighting.weights) reduction.weights_layout = OperandLayout::kFirstDims;
  Symbol mean = stacked.Reduce(reduction, weighting);
  // No reduction can give e8m0, so every float8 is cast from a float64 mean.
  if (IsFloat8(dtype)) return mean.Cast(dtype);
  if (dtype == DType::kBool) return mean >= 0.5;
  if (!IsFloat(dtype)) {
    // Rounds halves away from zero. A cast truncates, so twice the fraction casts to 1 or -1 from a
    // half on, and to 0 below.
    const Symbol whole = mean.Cast(dtype);
    mean = whole + (2 * (mean - whole.Cast(DType::kFloat64))).Cast(dtype);
  }
  if (SizeOf(dtype) < SizeOf(DType::kFloat64)) return mean;
  // A float64 mean has no digits to spare for a 64-bit element, so its rounding could change one
  // that is the same in all files. Such an element is passed through.
  const Symbol least = stacked.Reduce({Op::kAmin, files});
  return Where(least == stacked.Reduce({Op::kAmax, files}), least, mean);
}

// The call has a result for each dtype. This puts their leaves back under the input's keys.
class ByKey final : public core::Sink {
 public:
  // `leaves` has the number in `layout` of each leaf of the results.
  ByKey(Value layout, std::vector<int64_t> leaves, core::Sink& next)
      : result_{"average", std::move(layout)}, leaves_(std::move(leaves)), next_(next) {}

  absl::Status Begin(std::span<const Result> results) override {
    std::vector<Tensor> given;
    for (const Result& result : results) {
      ForEachLeaf(result.value, [&](const Tensor& leaf) { given.push_back(leaf); });
    }
    if (given.size() != leaves_.size()) return Invalid("it lacks an average for each tensor");
    std::vector<Tensor*> places;
    ForEachLeaf(result_.value, [&](Tensor& leaf) { places.push_back(&leaf); });
    for (size_t i = 0; i < given.size(); ++i) *places[leaves_[i]] = given[i];
    return next_.Begin({&result_, 1});
  }

  absl::Status Write(const core::TensorBox& box, const std::byte* elements) override {
    return next_.Write({leaves_[box.tensor], box.box}, elements);
  }

 private:
  Result result_;
  const std::vector<int64_t> leaves_;
  core::Sink& next_;
};

}  // namespace

Outcome RunAverage(const Arguments& arguments, const Client& client) {
  const absl::StatusOr<Input> input = OpenInput(arguments.input);
  if (!input.ok()) return Failure(ExitCode::kBadInput, input.status());
  const auto& readers = input->value.readers;
  if (readers.empty()) return {ExitCode::kBadInput, "there is no tensor to average"};

  GraphCall call;
  Symbol::Weighting weighting;
  if (const std::vector<double>& weights = arguments.file_weights; !weights.empty()) {
    const int64_t files = readers.front()->shape().front();
    if (std::ssize(weights) != files) {
      return {ExitCode::kUsage, absl::StrCat("--weights needs a number for each of ", files,
                                             " checkpoints, and has ", weights.size())};
    }
    weighting.weights = call.AddTensor("weights", {DType::kFloat64, {files}, weights.data()});
  }

  // A node has one output dtype, so the leaves of each dtype are one input.
  std::map<DType, std::vector<int64_t>> groups;
  for (int64_t leaf = 0; leaf < std::ssize(readers); ++leaf) {
    groups[readers[leaf]->dtype()].push_back(leaf);
  }
  std::vector<Symbol> averages;
  std::vector<int64_t> order;
  for (const auto& [dtype, leaves] : groups) {
    // JSON's numbers are integers only because they happen to be whole.
    const bool takes_fractions = input->is_json && dtype != DType::kBool;
    averages.push_back(Average(call.AddLeaves(DTypeName(dtype), input->value, leaves),
                               takes_fractions ? DType::kFloat64 : dtype, weighting));
    order.insert(order.end(), leaves.begin(), leaves.end());
  }

  ResultFile file(arguments.output_file, input->metadata);
  ByKey sink(input->value.layout, std::move(order), file);
  return Conclude(call.Evaluate(averages, *input->files, arguments.call, client, &sink), file,
                  arguments);
}

}  // namespace tdreduce::cli
