#pragma once

#include <cstdint>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/plan/input_tree.h"
#include "engine/plan/operand.h"
#include "engine/plan/program.h"
#include "engine/plan/recipe.h"

namespace tdreduce {

// Assembles a Program. Each Add of a step appends one output, described by `result`, and a step to
// fill it unless it is empty. Statistics of the same leaves over the same dims land in one step,
// and so read memory once.
class ProgramBuilder {
 public:
  // A leaf of the tree with the dims that are reduced.
  using Feed = std::pair<int32_t, DimSet>;
  using Feeds = absl::InlinedVector<Feed, 1>;

  // The tree's leaves become the first inputs.
  explicit ProgramBuilder(InputTree& tree);

  absl::Status SetWeighting(const Weighting& weighting);
  bool has_weights() const { return weights_.present(); }

  int32_t AddInput(const Tensor& tensor) { return tdreduce::AddInput(tensor, program_); }
  int32_t AddRouting(Routing routing);

  absl::Status AddReduce(const Feeds& feeds, const Recipe& recipe, const Tensor& result);
  absl::Status AddSelect(const Feeds& feeds, const Recipe& recipe, SelectStep step,
                         const Tensor& result);
  absl::Status AddNormalize(Feed feed, const Recipe& recipe, bool logarithm, const Tensor& result);
  absl::Status AddScan(Feed feed, const Recipe& recipe, const Tensor& result);
  // `step` comes without statistics and sinks; `feed` gives its mask and weights.
  absl::Status AddSegment(Feed feed, const Recipe& recipe, SegmentStep step, const Tensor& result);

  Program Build() && { return std::move(program_); }

 private:
  using StepKey = std::pair<Feeds, bool>;  // The second says whether weights apply.

  absl::StatusOr<int32_t> AddOutput(const Tensor& result);
  absl::StatusOr<Source> SourceOf(Feed feed, bool weighted) const;
  template <class Step>
  absl::Status AddSources(const Feeds& feeds, bool weighted, Step& step) const;
  template <class Step>
  void AddSink(const Recipe& recipe, int32_t output, Step& step) const;

  InputTree& tree_;
  Program program_;
  Operand mask_;
  Operand weights_;
  int64_t output_elements_ = 0;
  absl::flat_hash_map<StepKey, size_t> shared_steps_;  // A program has one kind that is shared.
};

// The product of the sizes before a dim, and of those after it.
std::pair<int64_t, int64_t> OuterAndInner(const Shape& shape, size_t dim);

}  // namespace tdreduce
