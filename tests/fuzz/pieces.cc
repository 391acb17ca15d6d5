#include "tests/fuzz/pieces.h"

#include "engine/core/call.h"
#include "engine/core/merge.h"
#include "engine/core/stream.h"
#include "engine/support/status.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/requests.h"

namespace tdreduce::fuzz {
namespace {

void Damage(Partial& partial, Composer& composer) {
  if (composer.OneIn(8) || partial.states.empty()) {
    switch (composer.Below(5)) {
      case 0:
        partial.input = Resized(partial.input, composer.Below(3), composer.Size(), composer);
        return ForEachLeaf(partial.input, [](Tensor& leaf) { leaf.data = nullptr; });
      case 1:
        partial.weighted = !partial.weighted;
        return;
      case 2:
        partial.segments = {composer.AnyAxes(), composer.Size()};
        return;
      case 3:
        partial.reductions = composer.Reductions();
        return;
      default:
        partial.states.resize(composer.Below(4),
                              partial.states.empty() ? PartialState() : partial.states.front());
        return;
    }
  }
  PartialState& state = partial.states[composer.Below(256) % partial.states.size()];
  if (composer.Rarely()) state.kind = composer.UpTo(kLastStateKind);
  if (composer.Rarely()) state.leaf = composer.Path();
  if (composer.Rarely()) state.tensors.resize(composer.Below(8));
  if (state.tensors.empty()) return;
  Tensor& tensor = state.tensors[composer.Below(256) % state.tensors.size()].tensor;
  tensor = composer.OneIn(2) ? std::get<Tensor>(composer.Like(tensor))
                             : composer.Counts(tensor.shape, composer.Size(), tensor.dtype);
  // The codec gives every tensor its elements.
  for (NamedTensor& named : state.tensors) {
    if (named.tensor.data == nullptr) named.tensor = composer.AnyTensor(named.tensor.shape);
  }
}

absl::StatusOr<core::Outcome> MergeAll(std::span<const Partial> partials, int64_t dim,
                                       bool return_partial, Host& host, core::Context& context) {
  core::Merger merger(dim, {}, return_partial, context);
  for (const Partial& partial : partials) {
    TDREDUCE_RETURN_IF_ERROR(merger.Add(partial));
    host.EndPiece();
  }
  return merger.Finish(nullptr);
}

absl::Status Merge(Composer& composer) {
  const int dim = composer.Below(2);
  const bool segments = composer.OneIn(4);
  const std::vector<core::ReduceRequest> pieces = ComposePieces(dim, segments, composer);
  const core::Tiling tiling = ComposeTiling(composer);
  Host host;
  std::vector<Partial> partials;
  for (const core::ReduceRequest& piece : pieces) {
    core::Context context = host.MakeContext(tiling, !composer.has_elements());
    TDREDUCE_ASSIGN_OR_RETURN(core::Outcome outcome,
                              core::Compute(piece, nullptr, nullptr, context));
    partials.push_back(*std::move(outcome.partial));
  }
  for (Partial& partial : partials) {
    while (composer.OneIn(3)) Damage(partial, composer);
  }

  core::Context context = host.MakeContext(tiling, !composer.has_elements());
  const int64_t stated_dim = composer.OneIn(16) ? composer.Dim() : segments ? 0 : dim;
  TDREDUCE_RETURN_IF_ERROR(MergeAll(partials, stated_dim, false, host, context).status());
  TDREDUCE_ASSIGN_OR_RETURN(const core::Outcome again,
                            MergeAll(partials, stated_dim, true, host, context));
  return MergeAll({&*again.partial, 1}, stated_dim, false, host, context).status();
}

absl::Status ReduceStream(Composer& composer) {
  const std::vector<core::ReduceRequest> chunks =
      ComposePieces(/*dim=*/0, /*segments=*/false, composer);
  Host host;
  core::Context context = host.MakeContext(ComposeTiling(composer), !composer.has_elements());
  TDREDUCE_ASSIGN_OR_RETURN(
      const std::unique_ptr<core::StreamReducer> stream,
      core::StreamReducer::Make(chunks.front().reductions, composer.OneIn(4), context));
  for (const core::ReduceRequest& chunk : chunks) {
    TDREDUCE_RETURN_IF_ERROR(stream->Add(chunk.input, chunk.weighting, nullptr));
    host.EndPiece();
  }
  return stream->Finish(nullptr).status();
}

}  // namespace

void TryMergePartials(Composer& composer) {
  if (const absl::Status status = Merge(composer); !status.ok()) RequireClearRefusal(status);
}

void TryReduceStream(Composer& composer) {
  if (const absl::Status status = ReduceStream(composer); !status.ok()) RequireClearRefusal(status);
}

}  // namespace tdreduce::fuzz
