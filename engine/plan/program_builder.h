#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/plan/input_tree.h"
#include "engine/plan/operand.h"
#include "engine/plan/plan.h"
#include "engine/plan/program.h"
#include "engine/plan/recipe.h"
#include "engine/plan/segment/segment_index.h"

namespace tdreduce {

// Assembles a Program. Each Add of a step appends one output, described by `result`, and a step to
// fill it unless it is empty. Statistics of the same leaves over the same dims land in one step,
// and so read memory once. Where only a run can tell whether a result has a value, a further step
// finds out, for Plan::Verify.
class ProgramBuilder {
 public:
  // A leaf of the tree with the dims that are reduced.
  using Feed = std::pair<int32_t, DimSet>;
  using Feeds = absl::InlinedVector<Feed, 1>;

  // The tree's leaves become the first inputs.
  explicit ProgramBuilder(InputTree& tree);

  absl::Status SetWeighting(const Weighting& weighting, const OperandUse& use);
  const AlignedOperand& mask() const { return mask_; }
  bool has_weights() const { return weights_.present(); }

  // Names the reduction in the errors of a run.
  void BeginReduction(const std::string& name) { reduction_name_ = name; }

  int32_t AddInput(const Tensor& tensor) { return tdreduce::AddInput(tensor, program_); }
  int32_t AddRouting(Routing routing);
  int32_t AddRouting(const SegmentIndex& index);

  absl::Status AddReduce(const Feeds& feeds, const Recipe& recipe, const Tensor& result);
  // This sets the sink's `output`. If the reduction's dims are WideDims::kAlone, no samples are
  // gathered, and the feeds give only the range of a histogram's edges.
  absl::Status AddWide(const Feeds& feeds, const Recipe& recipe,
                       std::shared_ptr<const WideStatistic> statistic, WideSink sink,
                       const Tensor& result);
  // For quantiles of segments the step names no index, and `routing` gives it.
  absl::Status AddSelect(const Feeds& feeds, const Recipe& recipe, SelectStep step,
                         const Tensor& result, std::optional<int32_t> routing = {});
  absl::Status AddNormalize(Feed feed, const Recipe& recipe, bool logarithm, const Tensor& result);
  absl::Status AddSegmentSoftmax(Feed feed, const Recipe& recipe, SegmentSoftmax softmax,
                                 const Tensor& result);
  absl::Status AddScan(Feed feed, const Recipe& recipe, ScanStep step, const Tensor& result);
  // `step` comes without statistics and sinks; `feed` gives its mask and weights.
  absl::Status AddSegment(Feed feed, const Recipe& recipe, SegmentStep step, const Tensor& result);

  absl::StatusOr<Plan> Build(std::vector<Result> results) &&;

 private:
  // What statistics must agree on to share a step: the feeds, whether weights apply, and the power
  // of 2 by which those are divided.
  using StepKey = std::tuple<Feeds, bool, int>;

  // A step with one output, which the check looks at.
  struct Check {
    std::variant<ReduceStep, SegmentStep, ScanStep, size_t> step;  // The last is a wide reduction.
    Tensor output;
    DeferredCheck deferred;
  };

  absl::StatusOr<int32_t> AddOutput(const Tensor& result);
  absl::StatusOr<StepSource> SourceOf(Feed feed, const Recipe& recipe) const;
  template <class Step>
  absl::Status AddSources(const Feeds& feeds, const Recipe& recipe, Step& step) const;
  template <class Step>
  void AddSink(const Recipe& recipe, int32_t output, Step& step) const;
  template <class Step>
  void AddCount(const Feeds& feeds, const Recipe& recipe, Step step, int64_t cells);
  absl::Status AddOpenRange(Feeds feeds, OpenRange::Skips skips, size_t user);
  absl::Status CheckWeights(const Feeds& feeds, const Recipe& recipe);
  int ExponentFor(const Recipe& recipe) const;
  std::string LocationOf(const Feeds& feeds) const;
  absl::Status Located(const Feeds& feeds, const absl::Status& error) const;

  InputTree& tree_;
  Program program_;
  AlignedOperand mask_;
  AlignedOperand weights_;
  AlignedOperand reset_;
  int64_t output_elements_ = 0;
  // Indices into the reduce steps or the segment steps: no program shares both kinds.
  absl::flat_hash_map<StepKey, size_t> shared_steps_;
  absl::flat_hash_map<StepKey, std::vector<size_t>> wide_reductions_;
  absl::flat_hash_map<std::pair<Feeds, OpenRange::Skips>, size_t> range_of_;
  std::vector<OpenRange> open_ranges_;
  std::shared_ptr<const void> index_copy_;
  std::string reduction_name_;
  std::vector<Check> checks_;
  // What AddCount has checked already: the feeds, whether it weighed them, and skip_nan.
  absl::flat_hash_set<std::tuple<Feeds, bool, bool>> counted_;
};

// The product of the sizes before a dim, and of those after it.
std::pair<int64_t, int64_t> OuterAndInner(const Shape& shape, size_t dim);

}  // namespace tdreduce
