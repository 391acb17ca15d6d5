#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/plan/program.h"
#include "engine/plan/weights.h"
#include "engine/stats/wide/wide_statistic.h"

// How the reductions with wide states are planned, and how their states become outputs.
namespace tdreduce {

// Where the dims of one cell's results stand among those that are kept.
enum class WideDims : uint8_t {
  kLast,
  kFirst,
  kInPlace,  // Where the first reduced dim was, or last if none is reduced.
  kAlone,    // There are no others: the result does not depend on the samples of any cell.
};
WideDims WideDimsOf(const Reduction& reduction);

// Whether the result needs no state of the samples, as with bin edges or a k of 0.
inline bool IgnoresSamples(const Reduction& reduction) {
  return WideDimsOf(reduction) == WideDims::kAlone || reduction.k == 0;
}

// The statistic for a leaf of this shape, of which `reduced` are the samples' dims. The options
// have passed CheckOptions.
absl::StatusOr<std::shared_ptr<const WideStatistic>> MakeWideStatistic(
    const std::shared_ptr<const Reduction>& reduction, DType input, const Shape& shape,
    DimSet reduced, bool weighted);

// Refuses weights that the statistic has no meaning for. `range` is that of all of the request's.
absl::Status CheckWideWeights(const WideStatistic& statistic, const Broadcast& weights,
                              const WeightRange& range);

// Whether some sample may count otherwise than once.
bool WeighsSamples(const WideStep& step);

// Writes a sink's elements for `layout.cells` states, where the layout puts them. `room` has 8
// bytes for each element of one cell.
void WriteWideSink(const WideSink& sink, const WideStatistic& statistic, const std::byte* states,
                   const Layout& layout, DType dtype, std::byte* room, std::byte* output);

}  // namespace tdreduce
