#include "client/cpp/cutting/jobs.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/plan/axes.h"
#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// The keys, before any renaming, of the result's tensor that the leaf at `path` goes into.
KeyPath ResultPath(const Reduction& reduction, KeyPath path) {
  if (!reduction.across_leaves) return path;
  const std::string& separator = reduction.group_separator;
  size_t length = 0;
  for (int64_t left = reduction.group_depth; left > 0 && length < path.size(); ++length) {
    std::vector<std::string> words = {path[length]};
    if (!separator.empty()) words = absl::StrSplit(path[length], separator);
    words.resize(std::min(std::ssize(words), left));
    left -= std::ssize(words);
    path[length] = absl::StrJoin(words, separator);
  }
  path.resize(length);
  return path;
}

// A tensor of one result, and what goes into it.
struct Pool {
  std::vector<int32_t> leaves;
  size_t rank = 0;
  DimSet reduced = 0;
  const Tensor* result = nullptr;
};

absl::StatusOr<const Tensor*> FindResult(InputTree& results, const Reduction& reduction,
                                         const KeyPath& path) {
  std::optional<int32_t> node = 0;
  for (auto key = path.begin(); node && key != path.end(); ++key) {
    node = results.Child(*node, reduction.key_prefix + *key + reduction.key_suffix);
  }
  if (node && results[*node].tensor != nullptr) return results[*node].tensor;
  return absl::InternalError("the server's results lack a key");
}

// `result` is null for a partial.
absl::StatusOr<std::vector<Pool>> MakePools(InputTree& tree, const Reduction& reduction,
                                            const Axes& axes, const Value* result) {
  TDREDUCE_ASSIGN_OR_RETURN(const InputTree::Selection selection,
                            tree.Select(reduction.select, reduction.exclude));
  TDREDUCE_ASSIGN_OR_RETURN(const ResolvedAxes resolved,
                            ResolvedAxes::Make(axes, tree, selection, reduction.across_leaves));
  std::optional<InputTree> results;
  if (result != nullptr) results.emplace(*result);
  std::vector<Pool> pools;
  std::map<KeyPath, size_t> pool_at;
  for (int32_t node = 0; node < tree.size(); ++node) {
    if (!selection[node] || tree[node].tensor == nullptr) continue;
    const auto [known, is_new] =
        pool_at.try_emplace(ResultPath(reduction, PathOf(tree, node)), pools.size());
    if (is_new) pools.emplace_back();
    Pool& pool = pools[known->second];
    if (is_new && results) {
      TDREDUCE_ASSIGN_OR_RETURN(pool.result, FindResult(*results, reduction, known->first));
    }
    // Leaves of different ranks go together only if the dims that some lack are reduced.
    pool.leaves.push_back(tree[node].leaf);
    pool.rank = std::max(pool.rank, tree[node].tensor->shape.size());
    pool.reduced |= resolved.reduced(node) & FirstDims(tree[node].tensor->shape.size());
  }
  return pools;
}

Job MakeJob(const Pool& pool, const std::vector<Part>& parts, std::optional<int64_t> reduced_size) {
  Job job{.reduced = pool.reduced};
  for (const int32_t leaf : pool.leaves)
    job.parts.emplace_back(parts[leaf]).shape.resize(pool.rank, 1);
  job.result_shape = job.parts.front().shape;
  for (size_t dim = 0; dim < pool.rank && reduced_size; ++dim) {
    if (HasDim(pool.reduced, dim)) job.result_shape[dim] = *reduced_size;
  }
  return job;
}

// The dims to name in a message, or none for all, which lets leaves of any ranks share one. The
// dim in front is reduced, as a stream needs, unless the op runs along the others.
std::vector<int64_t> DimsInMessage(const Job& job, bool with_front) {
  const size_t rank = job.result_shape.size();
  if (with_front && job.reduced == FirstDims(rank)) return {};
  std::vector<int64_t> dims;
  if (with_front || job.reduced == 0) dims.push_back(0);
  for (size_t dim = 0; dim < rank; ++dim) {
    if (HasDim(job.reduced, dim)) dims.push_back(static_cast<int64_t>(dim) + 1);
  }
  return dims;
}

Reduction ForMessage(Reduction reduction, const std::vector<int64_t>& dims) {
  reduction.axes = dims.empty() ? Axes(Scope::kAll) : LeafDims{dims};
  reduction.keepdim = false;
  reduction.group_depth = reduction.across_leaves ? 1 : 0;
  reduction.group_separator = reduction.across_leaves ? "." : "";
  reduction.select = reduction.exclude = {};
  reduction.key_prefix = reduction.key_suffix = {};
  return reduction;
}

}  // namespace

absl::StatusOr<std::vector<JobGroup>> MakeJobs(InputTree& tree, const std::vector<Part>& parts,
                                               const std::vector<Reduction>& reductions,
                                               const Axes* segment_axis, int64_t num_segments,
                                               const Reply& reply) {
  // Reductions over the same dims of the same leaves share a job, and so an upload.
  std::vector<std::pair<Job, std::vector<size_t>>> jobs;
  std::map<std::tuple<std::vector<int32_t>, DimSet, bool, bool>, size_t> job_at;
  for (size_t i = 0; i < reductions.size(); ++i) {
    const Reduction& reduction = reductions[i];
    const bool keeps_shape = KeepsShape(reduction.op);
    std::optional<int64_t> reduced_size;
    if (!keeps_shape) reduced_size = segment_axis != nullptr ? num_segments : 1;
    TDREDUCE_ASSIGN_OR_RETURN(
        const std::vector<Pool> pools,
        MakePools(tree, reduction, segment_axis != nullptr ? *segment_axis : reduction.axes,
                  reply.partial ? nullptr : &reply.results[i].value));
    for (const Pool& pool : pools) {
      const auto [known, is_new] = job_at.try_emplace(
          {pool.leaves, pool.reduced, keeps_shape, reduction.across_leaves}, jobs.size());
      if (is_new) jobs.push_back({MakeJob(pool, parts, reduced_size), {}});
      auto& [job, members] = jobs[known->second];
      members.push_back(i);
      if (pool.result == nullptr) continue;
      const int64_t copies = std::max<int64_t>(std::ssize(reduction.quantiles), 1);
      if (pool.result->elements() != copies * ElementsOf(job.result_shape)) {
        return absl::InternalError("a result from the server has an unexpected shape");
      }
      job.results.push_back(pool.result);
    }
  }

  std::vector<JobGroup> groups;
  std::map<std::pair<std::vector<size_t>, std::vector<int64_t>>, size_t> group_at;
  for (auto& [job, members] : jobs) {
    const bool folds = segment_axis == nullptr && !KeepsShape(reductions[members.front()].op);
    const std::vector<int64_t> dims = DimsInMessage(job, folds);
    const auto [known, is_new] = group_at.try_emplace({members, dims}, groups.size());
    if (is_new) {
      JobGroup& group = groups.emplace_back();
      for (const size_t i : members) {
        group.reductions.push_back(
            ForMessage(reductions[i], segment_axis != nullptr ? std::vector<int64_t>() : dims));
      }
    }
    JobGroup& group = groups[known->second];
    if (std::ranges::all_of(group.reductions, &Reduction::ignore_weights)) {
      for (Part& part : job.parts) part.weights = {};
    }
    group.jobs.push_back(std::move(job));
  }
  return groups;
}

}  // namespace sdk
}  // namespace tdreduce
