#include "client/cpp/cutting/segments.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "client/cpp/cutting/merge.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"

namespace tdreduce {
inline namespace sdk {
namespace {

// Indices and masks are read so many elements at a time.
constexpr int64_t kBlock = 1 << 18;

// Calls `visit(row, segment)` for each element of a 1-D index, until it gives false.
template <class Visitor>
absl::Status ForEachSegment(TensorReader& index, Visitor visit) {
  bool going = true;
  return ForEachTile(Box::Whole(index.shape()), {kBlock}, [&](const Box& box) -> absl::Status {
    if (!going) return absl::OkStatus();
    Owners owners;
    TDREDUCE_ASSIGN_OR_RETURN(const Tensor block, Gather(index, box, owners));
    for (int64_t i = 0; going && i < box.shape[0]; ++i) {
      going = visit(box.start[0] + i, LoadElement<int64_t>(block.dtype, block.data, i));
    }
    return absl::OkStatus();
  });
}

absl::Status OutOfRange(const TensorReader& index, int64_t row, int64_t segment, int64_t bound) {
  return Invalid(
      "the index at [", row, "] is ",
      segment < 0 && IsSignedInteger(index.dtype())
          ? absl::StrCat(segment, "; expected 0 or more")
          : absl::StrCat(static_cast<uint64_t>(segment), "; expected less than ", bound));
}

// Sets the rows along the leaf's `axis` in which the mask keeps some element.
absl::Status MarkKeptRows(const Operand& mask, size_t axis, std::vector<bool>& kept) {
  const Shape& shape = mask.source->shape();
  const auto mark = [&](const Box& box) -> absl::Status {
    Owners owners;
    TDREDUCE_ASSIGN_OR_RETURN(const Tensor block, Gather(*mask.source, box, owners));
    const std::span bytes(static_cast<const uint8_t*>(block.data), block.elements());
    if (!mask.Spans(axis)) {
      if (std::ranges::any_of(bytes, std::identity())) kept.assign(kept.size(), true);
      return absl::OkStatus();
    }
    const size_t dim = mask.OwnDim(axis);
    const int64_t inner = ElementsOf(Shape(box.shape.begin() + dim + 1, box.shape.end()));
    for (int64_t i = 0; i < std::ssize(bytes); ++i) {
      if (bytes[i] != 0) kept[box.start[dim] + i / inner % box.shape[dim]] = true;
    }
    return absl::OkStatus();
  };
  return ForEachTile(Box::Whole(shape), ChooseTile(shape, 0, kBlock, kBlock), mark);
}

// The rows, sorted by the window of segments that they belong to and otherwise in order.
struct Windows {
  int64_t size = 0;             // Segments in each.
  std::vector<int64_t> starts;  // Of each window's rows, and the end of the last.
  std::vector<int64_t> rows;
  std::vector<int32_t> segments;  // Of those rows, counted from the start of the window.
};

absl::StatusOr<Windows> SortIntoWindows(TensorReader& index, int64_t segments, int64_t size) {
  Windows windows{size, std::vector<int64_t>(CeilDiv(segments, size) + 1)};
  // A row that names no segment is one that the mask leaves out.
  const auto is_named = [&](int64_t segment) { return segment >= 0 && segment < segments; };
  TDREDUCE_RETURN_IF_ERROR(ForEachSegment(index, [&](int64_t /*row*/, int64_t segment) {
    if (is_named(segment)) ++windows.starts[segment / size + 1];
    return true;
  }));
  bool unchanged = true;  // A file could be, since it was counted.
  std::partial_sum(windows.starts.begin(), windows.starts.end(), windows.starts.begin());
  windows.rows.resize(windows.starts.back());
  windows.segments.resize(windows.starts.back());
  std::vector<int64_t> next = windows.starts;
  TDREDUCE_RETURN_IF_ERROR(ForEachSegment(index, [&](int64_t row, int64_t segment) {
    if (!is_named(segment)) return true;
    const int64_t window = segment / size;
    unchanged = next[window] < windows.starts[window + 1];
    if (!unchanged) return false;
    windows.rows[next[window]] = row;
    windows.segments[next[window]++] = static_cast<int32_t>(segment % size);
    return true;
  }));
  if (!unchanged || !std::equal(next.begin(), next.end() - 1, windows.starts.begin() + 1)) {
    return absl::DataLossError("the index changed while it was being read");
  }
  return windows;
}

Shape WithSize(Shape shape, size_t dim, int64_t size) {
  shape[dim] = size;
  return shape;
}

// Some positions of another source along one dim.
class PickedRows final : public TensorReader {
 public:
  PickedRows(std::shared_ptr<TensorReader> all, size_t dim, std::span<const int64_t> rows)
      : TensorReader(all->dtype(), WithSize(all->shape(), dim, std::ssize(rows))),
        all_(std::move(all)),
        dim_(dim),
        rows_(rows) {}

  absl::Status Read(const Box& box, char* out) override {
    const Tensor whole{dtype(), box.shape, out};
    Box place = Box::Whole(box.shape);
    for (int64_t done = 0; done < box.shape[dim_]; done += place.shape[dim_]) {
      const Box run = RunFrom(box, done);
      place.start[dim_] = done;
      place.shape[dim_] = run.shape[dim_];
      if (const BoxRuns to(box.shape, place); to.count() == 1) {
        TDREDUCE_RETURN_IF_ERROR(all_->Read(run, out + to.Offset(0) * SizeOf(dtype())));
      } else {
        Owners owners;
        TDREDUCE_ASSIGN_OR_RETURN(const Tensor elements, Gather(*all_, run, owners));
        Paste(elements.data, place, whole);
      }
    }
    return absl::OkStatus();
  }

  const void* Find(const Box& box) override {
    const Box run = RunFrom(box, 0);
    return run.shape[dim_] == box.shape[dim_] ? all_->Find(run) : nullptr;
  }

 private:
  // The box of `all_` for the rows of `box` from the `first` on, as long as they are neighbours.
  Box RunFrom(Box box, int64_t first) const {
    const auto rows = rows_.subspan(box.start[dim_] + first, box.shape[dim_] - first);
    int64_t length = 1;
    while (length < std::ssize(rows) && rows[length] == rows.front() + length) ++length;
    box.start[dim_] = rows.front();
    box.shape[dim_] = length;
    return box;
  }

  const std::shared_ptr<TensorReader> all_;
  const size_t dim_;
  const std::span<const int64_t> rows_;
};

bool IsPositioned(const Reduction& reduction) {
  return reduction.op == Op::kArgmin || reduction.op == Op::kArgmax;
}

class SegmentRunner {
 public:
  SegmentRunner(const Rpcs& rpcs, const Budget& budget, const JobGroup& group, TensorReader& index,
                Assembly& assembly)
      : rpcs_(rpcs),
        budget_(budget),
        group_(group),
        index_(index),
        assembly_(assembly),
        axis_(std::countr_zero(group.jobs.front().reduced)),
        segments_(group.jobs.front().result_shape[axis_]),
        cell_bytes_(kSentStateBytes * std::ssize(group.reductions)) {}

  absl::Status Run() {
    // So that several partials fit in a request to merge them.
    const int64_t room = budget_.large / 4;
    std::vector<Task> small;  // They share calls, and so the index.
    int64_t small_bytes = 0;
    for (const Job& job : group_.jobs) {
      const Task whole{&job, Box::Whole(job.result_shape)};
      const int64_t bytes = PartialBytes(whole);
      if (!small.empty() && small_bytes + bytes > room) {
        TDREDUCE_RETURN_IF_ERROR(RunTasks(std::exchange(small, {})));
        small_bytes = 0;
      }
      if (bytes <= room) {
        small.push_back(whole);
        small_bytes += bytes;
      } else {
        TDREDUCE_RETURN_IF_ERROR(RunLarge(job, room / cell_bytes_));
      }
    }
    return small.empty() ? absl::OkStatus() : RunTasks(small);
  }

 private:
  int64_t PartialBytes(const Task& task) const {
    const int64_t cells = std::min<int64_t>(task.box.elements(), INT32_MAX);
    return Budget::PerLeaf(std::ssize(group_.reductions)) + cells * cell_bytes_;
  }

  absl::Status RunLarge(const Job& job, int64_t cells) {
    // The positions in a partial must count all rows, so its segments stay together.
    const Shape tile = rpcs_.options().return_partial
                           ? ChooseTile(job.result_shape, job.reduced, INT64_MAX,
                                        cells / std::max<int64_t>(segments_, 1))
                           : ChooseTile(job.result_shape, 0, cells, cells);
    if (tile[axis_] < segments_ && windows_.size != tile[axis_]) {
      TDREDUCE_ASSIGN_OR_RETURN(windows_, SortIntoWindows(index_, segments_, tile[axis_]));
    }
    return ForEachTile(Box::Whole(job.result_shape), tile, [&](const Box& box) {
      const Task task{&job, box};
      return box.shape[axis_] == segments_ ? RunTasks({&task, 1}) : RunWindow(task);
    });
  }

  absl::Status RunTasks(std::span<const Task> tasks) {
    std::vector<Part> parts;
    for (const Task& task : tasks) parts.push_back(task.job->parts.front());
    TDREDUCE_ASSIGN_OR_RETURN(const Reply reply, Send(group_.reductions, tasks, parts, index_));
    return assembly_.Fill(reply, group_.reductions, tasks, /*segmented=*/true);
  }

  absl::Status RunWindow(const Task& task) {
    const int64_t window = task.box.start[axis_] / windows_.size;
    const int64_t first = windows_.starts[window];
    const int64_t count = windows_.starts[window + 1] - first;
    const auto rows = std::span(windows_.rows).subspan(first, count);
    Part part = task.job->parts.front();
    for (Operand* operand : {&part.input, &part.mask, &part.weights}) {
      if (!operand->Spans(axis_)) continue;
      operand->source = std::make_shared<PickedRows>(operand->source, operand->OwnDim(axis_), rows);
    }
    std::vector<Reduction> reductions = group_.reductions;
    for (Reduction& reduction : reductions) {
      if (!IsPositioned(reduction)) continue;
      reduction.fill_value.reset();
      reduction.output_dtype.reset();
    }
    const auto index = ReaderOf({DType::kInt32, {count}, windows_.segments.data() + first});
    TDREDUCE_ASSIGN_OR_RETURN(Reply reply, Send(reductions, {&task, 1}, {&part, 1}, *index));
    Owners owners;
    for (size_t i = 0; i < reductions.size(); ++i) {
      if (!IsPositioned(reductions[i])) continue;
      TDREDUCE_RETURN_IF_ERROR(CountAllRows(rows, group_.reductions[i].fill_value,
                                            task.job->results[i]->dtype, reply.results[i].value,
                                            owners));
    }
    return assembly_.Fill(reply, reductions, {&task, 1}, /*segmented=*/true);
  }

  // Turns positions among `rows` into positions along the whole axis.
  static absl::Status CountAllRows(std::span<const int64_t> rows, const FillValue& fill,
                                   DType dtype, Value& result, Owners& owners) {
    const absl::StatusOr<std::span<const int64_t>> positions = Elements<int64_t>(result, {"0.0"});
    if (!positions.ok()) return UnexpectedAnswer();
    Tensor mapped{dtype, {std::ssize(*positions)}};
    TDREDUCE_ASSIGN_OR_RETURN(char* const elements, Allocate(mapped, owners));
    for (int64_t i = 0; i < std::ssize(*positions); ++i) {
      const int64_t position = (*positions)[i];
      if (position >= std::ssize(rows)) return UnexpectedAnswer();
      if (position >= 0) {
        StoreElement(dtype, elements, i, rows[position]);
      } else {
        TDREDUCE_RETURN_IF_ERROR(StoreEmpty(fill, -1, dtype, elements, i));
      }
    }
    result = TensorDict{.entries = {{"0.0", mapped}}};
    return absl::OkStatus();
  }

  // `parts` has one for each task, with as many rows as `index`.
  absl::StatusOr<Reply> Send(const std::vector<Reduction>& reductions, std::span<const Task> tasks,
                             std::span<const Part> parts, TensorReader& index) {
    int64_t row_bytes = SizeOf(index.dtype());
    int64_t partial_bytes = 0;
    for (size_t j = 0; j < tasks.size(); ++j) {
      row_bytes +=
          ElementsOf(WithSize(tasks[j].box.shape, axis_, 1)) * parts[j].bytes_per_element();
      partial_bytes += PartialBytes(tasks[j]);
    }
    // Rows should outweigh the partial that comes back for them.
    const int64_t bytes = std::clamp(4 * partial_bytes, budget_.chunk, budget_.large);
    const int64_t leaf_bytes = std::ssize(tasks) * Budget::PerLeaf(0);
    const int64_t rows = std::max<int64_t>((bytes - leaf_bytes) / row_bytes, 1);
    const auto call = [&](const Rpcs& rpcs, const Box& range) -> absl::StatusOr<Reply> {
      Message message;
      for (size_t j = 0; j < tasks.size(); ++j) {
        Box box = tasks[j].box;
        box.start[axis_] = range.start[0];
        box.shape[axis_] = range.shape[0];
        TDREDUCE_RETURN_IF_ERROR(message.Add(j, 0, parts[j], box));
      }
      TDREDUCE_ASSIGN_OR_RETURN(const Tensor segments, Gather(index, range, *message.owners()));
      assembly_.Advance(message.input_bytes());
      return rpcs.SegmentReduce(
          message.input(),
          {segments, tasks.front().box.shape[axis_], LeafDims{{static_cast<int64_t>(axis_) + 1}}},
          reductions, message.weighting());
    };
    const Box all = Box::Whole(index.shape());
    if (all.shape[0] <= rows) return call(rpcs_, all);
    Merger merger(rpcs_, 0, budget_.large);
    TDREDUCE_RETURN_IF_ERROR(ForEachTile(all, {rows}, [&](const Box& range) -> absl::Status {
      TDREDUCE_ASSIGN_OR_RETURN(const Reply reply, call(rpcs_.ReturningPartials(), range));
      assembly_.Count(reply.metrics);
      return merger.Add(*reply.partial);
    }));
    return merger.Finish();
  }

  const Rpcs& rpcs_;
  const Budget& budget_;
  const JobGroup& group_;
  TensorReader& index_;
  Assembly& assembly_;
  const size_t axis_;
  const int64_t segments_;
  const int64_t cell_bytes_;
  Windows windows_;  // The last that were needed.
};

}  // namespace

absl::StatusOr<int64_t> CountSegments(TensorReader& index, std::optional<int64_t> num_segments,
                                      bool masked) {
  const bool is_signed = IsSignedInteger(index.dtype());
  if (index.shape().size() != 1 || !(is_signed || IsUnsignedInteger(index.dtype())) ||
      num_segments.value_or(0) < 0) {
    return num_segments.value_or(0);
  }
  const int64_t bound = num_segments.value_or(kMaxElements);
  int64_t count = num_segments.value_or(0);
  absl::Status fault;
  TDREDUCE_RETURN_IF_ERROR(ForEachSegment(index, [&](int64_t row, int64_t segment) {
    if (segment >= 0 && segment < bound) {
      count = std::max(count, segment + 1);
      return true;
    }
    if (!masked) fault = OutOfRange(index, row, segment, bound);
    return masked;
  }));
  if (!fault.ok()) return fault;
  return count;
}

absl::Status CheckKeptRows(TensorReader& index, int64_t segments,
                           std::span<const JobGroup> groups) {
  std::vector<bool> kept;
  std::set<std::pair<const TensorReader*, int64_t>> marked;  // Leaves mostly share their mask.
  const auto mark_all = [&]() -> absl::Status {
    kept.resize(index.shape().front());
    for (const JobGroup& group : groups) {
      for (const Job& job : group.jobs) {
        const Operand& mask = job.parts.front().mask;
        const size_t axis = std::countr_zero(job.reduced);
        const int64_t dim = mask.Spans(axis) ? static_cast<int64_t>(mask.OwnDim(axis)) : -1;
        if (!marked.emplace(mask.source.get(), dim).second) continue;
        TDREDUCE_RETURN_IF_ERROR(MarkKeptRows(mask, axis, kept));
      }
    }
    return absl::OkStatus();
  };
  absl::Status fault;
  TDREDUCE_RETURN_IF_ERROR(ForEachSegment(index, [&](int64_t row, int64_t segment) {
    if (segment >= 0 && segment < segments) return true;
    if (kept.empty()) fault = mark_all();
    if (fault.ok() && kept[row]) fault = OutOfRange(index, row, segment, segments);
    return fault.ok();
  }));
  return fault;
}

absl::Status RunSegments(const Rpcs& rpcs, const Budget& budget, const JobGroup& group,
                         TensorReader& index, Assembly& assembly) {
  return SegmentRunner(rpcs, budget, group, index, assembly).Run();
}

}  // namespace sdk
}  // namespace tdreduce
