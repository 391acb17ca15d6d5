#pragma once

#include <vector>

#include "client/cpp/cutting/parts.h"
#include "tdreduce/client.h"

// A request, taken apart into work that needs no keys, scopes or broadcasting rules.
namespace tdreduce {
inline namespace sdk {

// The leaves that go into one tensor of each of some results.
struct Job {
  std::vector<Part> parts;  // Of one rank, and with the same sizes on the dims that are kept.
  DimSet reduced = 0;       // For segments, their axis.
  // The shape of those tensors with a size on every dim, but without one for a list of quantiles.
  Shape result_shape;
  std::vector<const Tensor*> results;  // One for each reduction, or none for a partial.
};

// Jobs whose pieces can travel in one message. There the piece of part `i` of the `j`-th job has
// the key "j.i", and one more dim in front.
struct JobGroup {
  std::vector<Reduction> reductions;  // For such a message, under their names in the request.
  std::vector<Job> jobs;
};

// `parts` has one for each leaf of `tree`. `reply` is the server's for `validate_only`, which shows
// that the request is sound. `segment_axis` is null for Reduce.
absl::StatusOr<std::vector<JobGroup>> MakeJobs(InputTree& tree, const std::vector<Part>& parts,
                                               const std::vector<Reduction>& reductions,
                                               const Axes* segment_axis, int64_t num_segments,
                                               const Reply& reply);

}  // namespace sdk
}  // namespace tdreduce
