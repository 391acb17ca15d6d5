#include "server/handlers/layouts.h"

#include <bit>
#include <vector>

#include "engine/core/layouts.h"
#include "engine/plan/alignment.h"
#include "engine/support/status.h"

namespace tdreduce::server {
namespace {

// The memory for one list of dims in a LeafLayout: as a message, serialized and in the framing.
constexpr int64_t kBytesPerList = 160;

void WriteDims(DimSet dims, v1::Dims& proto) {
  for (; dims != 0; dims &= dims - 1) proto.add_values(std::countr_zero(dims));
}

}  // namespace

absl::Status WriteLayouts(const core::ReduceRequest& request, core::Host& host,
                          google::protobuf::RepeatedPtrField<v1::LeafLayout>& protos) {
  const Reserve reserve = [&](int64_t bytes) { return host.Reserve(bytes, Lifetime::kPiece); };
  TDREDUCE_ASSIGN_OR_RETURN(const std::vector<core::LeafLayout> layouts,
                            core::LayoutsOf(request, reserve));
  TDREDUCE_RETURN_IF_ERROR(host.Reserve(
      std::ssize(layouts) * (4 + std::ssize(request.reductions)) * kBytesPerList, Lifetime::kCall));
  for (int64_t leaf = 0; const core::LeafLayout& layout : layouts) {
    v1::LeafLayout& proto = *protos.Add();
    proto.set_leaf(leaf++);
    for (const DimSet dims : layout.mask) WriteDims(dims, *proto.add_mask());
    for (const DimSet dims : layout.weights) WriteDims(dims, *proto.add_weights());
    for (const DimSet dims : layout.reset) WriteDims(dims, *proto.add_reset());
    for (const DimSet dims : layout.reduced) WriteDims(dims, *proto.add_reduced());
  }
  return absl::OkStatus();
}

absl::Status CheckLaidOutAsBroadcast(const core::ReduceRequest& request) {
  InputTree tree(request.input);
  const OperandUse use{request.reductions, request.segments ? &request.segments->axis : nullptr};
  TDREDUCE_ASSIGN_OR_RETURN(const Alignments alignments,
                            AlignWeighting(tree, request.weighting, use));
  for (int32_t node = 0; node < tree.size(); ++node) {
    for (const OperandRole role : {OperandRole::kMask, OperandRole::kWeights}) {
      const std::optional<Alignment>& alignment = alignments.at(static_cast<size_t>(role));
      if (!alignment || !alignment->DiffersFromBroadcasting(node)) continue;
      return Invalid(NameOf(role), ": on ", tree.Describe(node), " it does not lie along the ",
                     "last dims, so validate_only needs return_layouts, which clients set from ",
                     "0.2.0 on; or give it dims of size 1 to fill its rank");
    }
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::server
