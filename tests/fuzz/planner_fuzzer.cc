// The planners and the merging of pieces, on requests that a Composer makes of the input. Every
// plan is prepared for the CPU, however large, and small ones are run.
#include <algorithm>

#include "engine/cpu/cpu_backend.h"
#include "engine/graph/evaluate.h"
#include "engine/placement/work.h"
#include "engine/plan/plan.h"
#include "engine/tensor/validate.h"
#include "tests/fuzz/composer.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/graph_composer.h"
#include "tests/fuzz/pieces.h"
#include "tests/fuzz/requests.h"

namespace tdreduce::fuzz {
namespace {

constexpr int64_t kMaxRunBytes = 2 << 20;
constexpr double kMaxRunWork = 8 << 20;

// Returns the block of outputs, or null if the run would be large. All memory starts as `garbage`.
const std::byte* Run(Backend& backend, const Program& program, uint8_t garbage, Blocks& blocks) {
  const auto executable = backend.Prepare(program);
  RequireOk(executable.status());
  const int64_t workspace_bytes = (*executable)->workspace().host_bytes;
  TDREDUCE_REQUIRE(workspace_bytes >= 0 && program.output_block_bytes >= 0);
  if (std::max(workspace_bytes, program.output_block_bytes) > kMaxRunBytes) return nullptr;
  std::byte* const outputs = blocks.Allocate(program.output_block_bytes, garbage);
  std::byte* const workspace = blocks.Allocate(workspace_bytes, garbage);
  RequireOk((*executable)->Run(workspace, outputs, Cancellation()).status());
  return outputs;
}

void Check(const absl::StatusOr<Plan>& plan, bool run) {
  static const std::unique_ptr<Backend> serial = MakeCpuBackend(1);
  static const std::unique_ptr<Backend> parallel = MakeCpuBackend(2);
  if (!plan.ok()) return RequireClearRefusal(plan.status());

  const Program& program = plan->program;
  size_t leaves = 0;
  for (const Result& result : plan->results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) {
      RequireOk(CheckedElements(leaf.shape).status());
      const OutputBuffer& output = program.outputs.at(leaves++);
      TDREDUCE_REQUIRE(output.dtype == leaf.dtype && output.elements == leaf.elements());
      TDREDUCE_REQUIRE(output.offset + leaf.bytes() <= program.output_block_bytes);
    });
  }
  TDREDUCE_REQUIRE(leaves + plan->deferred_checks.size() == program.outputs.size());
  // Only the core can run wide reductions and softmaxes within segments. compute_fuzzer.cc covers
  // those.
  if (!run || !program.wide_reductions.empty() || !program.segment_softmaxes.empty()) {
    return RequireOk(parallel->Prepare(program).status());
  }

  // Results depend neither on what memory held before nor on the number of threads.
  Blocks blocks;
  const std::byte* const first = Run(*serial, program, 0xFF, blocks);
  const std::byte* const second = Run(*parallel, program, 0x5A, blocks);
  if (first == nullptr || second == nullptr) return;
  if (const absl::Status status = plan->Verify(first); !status.ok()) {
    TDREDUCE_REQUIRE(status == plan->Verify(second));
    return RequireClearRefusal(status);
  }
  for (const OutputBuffer& output : program.outputs) {
    TDREDUCE_REQUIRE(std::memcmp(first + output.offset, second + output.offset,
                                 output.elements * SizeOf(output.dtype)) == 0);
  }
}

void TryReduce(Composer& composer) {
  const core::ReduceRequest request = ComposeReduce(composer);
  Check(PlanReduce(request.input, request.reductions, request.weighting), composer.has_elements());
}

void TrySegmentReduce(Composer& composer) {
  const core::ReduceRequest request = ComposeSegmentReduce(composer);
  Check(PlanSegmentReduce(request.input, *request.segments, request.reductions, request.weighting),
        composer.has_elements());
}

void TryScatterReduce(Composer& composer) {
  const core::ScatterRequest request = ComposeScatter(composer);
  Check(PlanScatterReduce(request.input, request.src, request.scatter), composer.has_elements());
}

void TryEvaluate(Composer& composer) {
  const Graph graph = ComposeGraph(composer);
  const absl::StatusOr<Plan> plan = PlanEvaluate(graph);
  Check(plan, composer.has_elements() && plan.ok() && WorkOf(plan->program) <= kMaxRunWork);
}

constexpr std::array kCalls = {TryReduce,   TrySegmentReduce, TryScatterReduce,
                               TryEvaluate, TryMergePartials, TryReduceStream};

}  // namespace

std::vector<std::string> Seeds() { return ComposerSeeds(100 * kCalls.size()); }

void TryInput(std::string_view bytes) {
  Composer composer(bytes);
  kCalls[composer.Below(kCalls.size())](composer);
}

}  // namespace tdreduce::fuzz
