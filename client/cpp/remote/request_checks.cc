#include "client/cpp/remote/request_checks.h"

#include <algorithm>

#include "proto/codec/values.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// The most elements that a result has for each of the input's.
size_t ResultsPerElement(const Reduction& reduction) {
  if (std::ranges::count(kAllOps, reduction.op) == 0) return 0;  // The server refuses it.
  switch (InfoOf(reduction.op).kind) {
    case OpInfo::kSelection:
      return std::max<size_t>(reduction.quantiles.size(), 1);
    case OpInfo::kWide:
      return SIZE_MAX;  // Only the planner knows.
    case OpInfo::kMergeable:
    case OpInfo::kNormalization:
    case OpInfo::kScan:
      break;
  }
  return 1;
}

// Sizes are doubles, so that no product overflows.
double MaxReplyBytes(const core::ReduceRequest& request) {
  // A sum over an empty dim has elements although its input has none.
  double cells = 0;
  ForEachLeaf(request.input, [&](const Tensor& leaf) {
    double product = 1;
    for (const int64_t size : leaf.shape) product *= std::max<int64_t>(size, 1);
    cells += product;
  });
  if (request.segments) cells *= std::max<int64_t>(*request.segments->num_segments, 1);
  const double outline =
      codec::CostOfWriting(request.input, codec::Form::kBytes, /*with_elements=*/false).wire_bytes;
  double bytes = 0;
  for (const Reduction& reduction : request.reductions) {
    // An entry takes over 16 bytes of the outline, so this covers longer keys and further levels.
    const double growth = (1 + (reduction.key_prefix.size() + reduction.key_suffix.size()) / 16.0) *
                          (1 + std::max<double>(reduction.group_depth, 0));
    bytes += sizeof(double) * cells * ResultsPerElement(reduction) +
             growth * (outline + reduction.name.size());
  }
  return bytes;
}

}  // namespace

bool HasSmallReply(const core::Request& request, int64_t bytes) {
  if (const auto* scatter = std::get_if<core::ScatterRequest>(&request)) {
    return codec::CostOfWriting(scatter->input, codec::Form::kBytes, /*with_elements=*/true)
               .wire_bytes <= bytes;
  }
  // Only the planner knows the size of a graph's results, and of a partial's states.
  const auto* reduce = std::get_if<core::ReduceRequest>(&request);
  if (reduce == nullptr || reduce->return_partial) return false;
  if (reduce->segments && !reduce->segments->num_segments) return false;
  return MaxReplyBytes(*reduce) <= static_cast<double>(bytes);
}

}  // namespace sdk
}  // namespace tdreduce
