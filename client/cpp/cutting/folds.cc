#include "client/cpp/cutting/folds.h"

#include <algorithm>

#include "engine/plan/axes.h"
#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// More would not fit the server's caches while it folds chunk after chunk into them.
constexpr int64_t kMaxCells = 1 << 18;
// Of a chunk's elements, what each leaf counts as beside its own.
constexpr int64_t kElementsPerLeaf = 256;
// The server's workspace for each element that goes into a quantile.
constexpr int64_t kSortBytes = 16;

// The last reduced dim that `tile` cuts, along which its boxes follow each other in a stream.
std::optional<size_t> RowDim(const Shape& shape, const Shape& tile) {
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (tile[dim] < shape[dim]) return dim;
  }
  return std::nullopt;
}

// How many elements of each result one call may give.
absl::StatusOr<int64_t> MostCells(const Budget& budget, const std::vector<Reduction>& reductions,
                                  const Job& job, const Assembly& assembly) {
  // Across leaves, each has states of its own, and an integer one may have two.
  const int64_t states =
      std::ssize(reductions) * std::ssize(job.parts) * (reductions.front().across_leaves ? 2 : 1);
  int64_t reply_bytes = job.results.empty() ? states * kSentStateBytes : 0;
  for (size_t i = 0; i < job.results.size(); ++i) {
    reply_bytes +=
        SizeOf(job.results[i]->dtype) * std::max<int64_t>(reductions[i].quantiles.size(), 1);
  }
  const int64_t cells = std::min(
      {kMaxCells, budget.large / reply_bytes, budget.memory / 4 / (states * kHeldStateBytes)});
  const auto ordered =
      std::ranges::find_if(reductions, [](const Reduction& r) { return !IsMergeable(r.op); });
  if (ordered == reductions.end() || ElementsOf(job.result_shape) == 0) return cells;

  int64_t samples = 0;
  int64_t held = 0;
  for (const Part& part : job.parts) {
    const int64_t own = ElementsOf(DropDims(part.shape, ~job.reduced));
    samples += own;
    held += own * part.bytes_per_element();
  }
  if (held > budget.memory) {
    return TooLarge(assembly.Describe(job), ": an exact ", OpName(ordered->op), " needs all ",
                    samples, " elements of a result at once, which take ", held,
                    " bytes, but the server has ", budget.memory,
                    " for one call; reduce fewer dims, or raise its --max_memory_mb");
  }
  return std::min(cells, budget.memory / 2 / (2 * held + kSortBytes * samples + 1));
}

}  // namespace

Box InputBox(const Task& task, const Part& part) {
  Box box = task.box;
  for (size_t dim = 0; dim < part.shape.size(); ++dim) {
    if (!HasDim(task.job->reduced, dim)) continue;
    box.start[dim] = 0;
    box.shape[dim] = part.shape[dim];
  }
  return box;
}

absl::Status Batch::Add(const Task& task, double load) {
  if (load_ + load > 1) TDREDUCE_RETURN_IF_ERROR(Send());
  tasks_.push_back(task);
  load_ += load;
  return absl::OkStatus();
}

absl::Status Batch::Send() {
  if (tasks_.empty()) return absl::OkStatus();
  Message message;
  for (size_t j = 0; j < tasks_.size(); ++j) {
    const std::vector<Part>& parts = tasks_[j].job->parts;
    for (size_t i = 0; i < parts.size(); ++i) {
      TDREDUCE_RETURN_IF_ERROR(message.Add(j, i, parts[i], InputBox(tasks_[j], parts[i])));
    }
  }
  TDREDUCE_ASSIGN_OR_RETURN(const Reply reply,
                            rpcs_.Reduce(message.input(), reductions_, message.weighting()));
  assembly_.Advance(message.input_bytes());
  load_ = 0;
  return assembly_.Fill(reply, reductions_, std::exchange(tasks_, {}));
}

absl::StatusOr<Reply> StreamTask(const Rpcs& rpcs, const std::vector<Reduction>& reductions,
                                 const Task& task, int64_t elements, Assembly& assembly) {
  int64_t sent = 0;
  return rpcs.ReduceStream(reductions, [&](ChunkWriter& writer) -> absl::Status {
    assembly.Advance(-std::exchange(sent, 0));
    Message chunk;
    int64_t room = elements;
    const auto send = [&] {
      const Message full = std::exchange(chunk, {});
      room = elements;
      sent += full.input_bytes();
      assembly.Advance(full.input_bytes());
      return writer.Write(full.input(), full.weighting(), full.owners());
    };
    const std::vector<Part>& parts = task.job->parts;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Box whole = InputBox(task, parts[i]);
      const Shape tile = ChooseTile(whole.shape, task.job->reduced, elements, elements);
      const std::optional<size_t> row_dim = RowDim(whole.shape, tile);
      // Small leaves share a chunk, but a leaf is in each at most once.
      bool again = false;
      TDREDUCE_RETURN_IF_ERROR(ForEachTile(whole, tile, [&](const Box& box) -> absl::Status {
        if (std::exchange(again, true) || (i > 0 && box.elements() > room)) {
          TDREDUCE_RETURN_IF_ERROR(send());
        }
        room -= box.elements() + kElementsPerLeaf * std::ssize(reductions);
        return chunk.Add(0, i, parts[i], box, row_dim);
      }));
    }
    return send();
  });
}

absl::Status RunFolds(const Rpcs& rpcs, const Budget& budget, const JobGroup& group,
                      Assembly& assembly) {
  const std::vector<Reduction>& reductions = group.reductions;
  const int64_t per_leaf = Budget::PerLeaf(std::ssize(reductions));
  Batch batch(rpcs, reductions, assembly);
  for (const Job& job : group.jobs) {
    // A tile that suits the largest size on each dim suits every part.
    Shape largest = job.result_shape;
    int64_t element_bytes = 1;
    for (const Part& part : job.parts) {
      std::ranges::transform(largest, part.shape, largest.begin(), std::ranges::max);
      element_bytes = std::max(element_bytes, part.bytes_per_element());
    }
    const int64_t elements = std::max<int64_t>((budget.chunk - per_leaf) / element_bytes, 1);
    TDREDUCE_ASSIGN_OR_RETURN(const int64_t cells, MostCells(budget, reductions, job, assembly));
    const Shape tile = ChooseTile(largest, job.reduced, elements, cells);
    const auto run = [&](const Box& box) -> absl::Status {
      const Task task{&job, box};
      int64_t bytes = 0;
      for (const Part& part : job.parts) {
        bytes += per_leaf + InputBox(task, part).elements() * part.bytes_per_element();
      }
      if (bytes <= budget.chunk) {
        return batch.Add(task, std::max(static_cast<double>(bytes) / budget.chunk,
                                        box.elements() / std::max<double>(cells, 1)));
      }
      TDREDUCE_RETURN_IF_ERROR(batch.Send());  // Files are best read in order.
      const absl::StatusOr<Reply> reply = StreamTask(rpcs, reductions, task, elements, assembly);
      if (absl::IsResourceExhausted(reply.status())) {
        return Within(assembly.Describe(job), reply.status());
      }
      return reply.ok() ? assembly.Fill(*reply, reductions, {&task, 1}) : reply.status();
    };
    TDREDUCE_RETURN_IF_ERROR(ForEachTile(Box::Whole(job.result_shape), tile, run));
  }
  return batch.Send();
}

}  // namespace sdk
}  // namespace tdreduce
