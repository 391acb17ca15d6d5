#include "engine/core/tiling/tile_schedule.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/dataflow/meter.h"
#include "engine/plan/lazy_elements.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

using graph::Array;
using graph::ArrayId;

// Two usual tiles of float32, which are still in cache when a backend reads them.
constexpr int64_t kUsualBatchBytes = 5 << 20;
// Tiles that are read where they lie take no memory, but a batch must stay short.
constexpr int64_t kMaxTouchedBytes = 32 << 20;
// The same two for resident tensors. A GPU reads the usual amounts in less time than a launch
// takes.
constexpr int64_t kResidentBatchBytes = 256 << 20;
constexpr int64_t kMaxResidentTouchedBytes = int64_t{4} << 30;
// The most of the caller's tensors that is kept to spare reading it again.
constexpr int64_t kMaxKeptBytes = 256 << 20;
constexpr int64_t kBytesPerPass = 1024;
constexpr int64_t kBytesPerNote = 256;
// Each pass slices all that it is made from, so a long chain of them takes quadratic time to plan.
constexpr int64_t kMaxProbedArrays = 1 << 22;
constexpr int64_t kMaxProbesPerArray = 64;

}  // namespace

class TileSchedule::Planner {
 public:
  Planner(TileSchedule& schedule, const Options& options)
      : schedule_(schedule),
        options_(options),
        analysis_(schedule.analysis_),
        flow_(analysis_.flow()),
        meter_(flow_, options.reserve) {}

  absl::Status Run() {
    TDREDUCE_RETURN_IF_ERROR(meter_.Charge(flow_.size() * kBytesPerNote));
    std::span<const Goal> goals = schedule_.workload_.goals;
    for (ArrayId id = 0; id < flow_.size(); ++id) {
      const size_t count = std::ranges::upper_bound(goals, id, {}, &Goal::array) - goals.begin();
      TDREDUCE_RETURN_IF_ERROR(AddPasses(id, goals.first(count)));
      goals = goals.subspan(count);
    }
    OrderGroups();
    CountMemory();
    if (schedule_.memory_bytes() > options_.max_memory_bytes) {
      return TooLarge("however it is cut, the call needs ", schedule_.memory_bytes(),
                      " bytes of memory at once; the limit is ", options_.max_memory_bytes,
                      ", which follows from max_memory_mb", costliest_.reason);
    }
    KeepReread();
    return absl::OkStatus();
  }

 private:
  using GroupKey = std::tuple<int32_t, int64_t, const Buffer*, Window>;
  struct Reading {
    size_t group = 0;
    int64_t tile = 0;
    bool again = false;
  };

  absl::Status AddPasses(ArrayId id, std::span<const Goal> goals) {
    Buffer* const buffer = analysis_.buffer(id);
    const bool is_stored = buffer != nullptr && flow_[id].kind != Array::kGiven;
    if (is_stored) {
      const auto store = [buffer](const Window& window, const std::byte* elements) {
        window.Scatter(elements, SizeOf(buffer->dtype), const_cast<std::byte*>(buffer->data));
        return absl::OkStatus();
      };
      TDREDUCE_RETURN_IF_ERROR(
          AddPass(id, /*computes=*/true, {Filling(buffer, {buffer->dtype, FinishOf(id), store})}));
    }
    if (goals.empty()) return absl::OkStatus();
    Destinations destinations;
    for (const Goal& goal : goals) {
      const bool is_known = goal.output < std::ssize(schedule_.output_buffers_);
      destinations.push_back(Filling(
          is_known ? &schedule_.output_buffers_[goal.output] : nullptr,
          {goal.dtype, goal.finish.value_or(FinishOf(id)), WriterOf(goal.output), goal.wide}));
    }
    return AddPass(id, /*computes=*/buffer == nullptr, std::move(destinations));
  }

  // Makes the destination write to the GPU if the buffer is resident, which is known only once the
  // call runs.
  Destination Filling(const Buffer* buffer, Destination destination) const {
    if (!options_.on_gpu || buffer == nullptr) return destination;
    destination.buffer = buffer;
    destination.write = [&uploads = schedule_.uploads_, buffer,
                         on_host = std::move(destination.write)](const Window& window,
                                                                 const std::byte* elements) {
      if (buffer->resident == nullptr) return on_host(window, elements);
      if (uploads == nullptr) uploads = std::make_unique<Uploads>();
      uploads->Add(*buffer, window, elements);
      return absl::OkStatus();
    };
    return destination;
  }

  Finish FinishOf(ArrayId id) const {
    if (flow_[id].kind != Array::kStep) return {};
    return std::visit(
        [](const auto& step) {
          if constexpr (requires { step.sinks; }) return step.sinks.front().finish;
          return Finish();
        },
        flow_.step(id));
  }

  decltype(Destination::write) WriterOf(int32_t output) const {
    return [&schedule = schedule_, output](const Window& window, const std::byte* elements) {
      if (output < schedule.outputs_) return schedule.writer_(output, window, elements);
      double found = 0;
      std::memcpy(&found, elements, sizeof(found));
      return schedule.workload_.index_checks[output - schedule.outputs_].Verify(found);
    };
  }

  template <class Step>
  bool Is(ArrayId id) const {
    return flow_[id].kind == Array::kStep && std::holds_alternative<Step>(flow_.step(id));
  }

  std::unique_ptr<Pass> MakePass(ArrayId id, bool computes, Destinations destinations) const {
    if (computes && Is<ReduceStep>(id))
      return MakeReducePass(analysis_, id, std::move(destinations));
    if (computes && Is<WideStep>(id)) return MakeWidePass(analysis_, id, std::move(destinations));
    if (computes && Is<SelectStep>(id))
      return MakeSelectPass(analysis_, id, std::move(destinations));
    if (computes && Is<SegmentStep>(id))
      return MakeSegmentPass(analysis_, id, std::move(destinations));
    return MakeMapPass(analysis_, id, computes, std::move(destinations));
  }

  absl::Status AddPass(ArrayId id, bool computes, Destinations destinations) {
    TDREDUCE_RETURN_IF_ERROR(meter_.Charge(kBytesPerPass));
    std::unique_ptr<Pass> pass = MakePass(id, computes, std::move(destinations));
    TDREDUCE_ASSIGN_OR_RETURN(
        const Probe probe, CutAndProbe(*pass, options_.max_memory_bytes / 4, options_.scratch_of));
    probed_arrays_ += probe.arrays;
    if (probed_arrays_ > kMaxProbedArrays + kMaxProbesPerArray * flow_.size()) {
      return TooLarge("the expression needs more than ", analysis_.level(id),
                      " passes over its inputs, one after another; evaluate it in parts");
    }
    if (probe.cost.memory_bytes > costliest_.memory_bytes)
      costliest_ = {probe.cost.memory_bytes, probe.reason};
    const bool copies_stored = !computes && flow_[id].kind != Array::kGiven;
    const size_t group =
        Join(std::move(pass), analysis_.level(id) + (copies_stored ? 1 : 0), probe);
    for (const auto& [buffer, tile] : probe.starts) {
      Reading& first = readings_.try_emplace(buffer, Reading{group, tile}).first->second;
      first.again |= first.group != group || first.tile != tile;
    }
    return absl::OkStatus();
  }

  // Puts the pass in a group, and returns that group's index. A new one is opened where the last
  // for the same load is full.
  size_t Join(std::unique_ptr<Pass> pass, int32_t level, const Probe& probe) {
    std::vector<Group>& groups = schedule_.groups_;
    const Batch::Load& load = probe.largest_load;
    const int64_t held_bytes = pass->held_bytes();
    TileCost cost = probe.cost;
    size_t& place =
        open_groups_.try_emplace({level, pass->tiles(), load.buffer, load.window}, groups.size())
            .first->second;
    if (place < groups.size()) {
      const Group& open = groups[place];
      const int64_t shared = load.buffer == nullptr ? 0 : load.bytes();
      const int64_t copied =
          load.buffer == nullptr || load.buffer->lazy != nullptr ? shared : load.CopiedBytes();
      const TileCost more{cost.touched_bytes - shared,
                          std::max<int64_t>(cost.memory_bytes - copied, 0), cost.work};
      const bool fits = open.cost.memory_bytes + open.held_bytes + more.memory_bytes + held_bytes <=
                        options_.max_memory_bytes / 3;
      if (fits) {
        cost = more;
      } else {
        place = groups.size();
      }
    }
    Group& group =
        place < groups.size() ? groups[place] : groups.emplace_back(Group{level, pass->tiles()});
    group.cost = {group.cost.touched_bytes + cost.touched_bytes,
                  group.cost.memory_bytes + cost.memory_bytes, group.cost.work + cost.work};
    group.held_bytes += held_bytes;
    group.passes.push_back(std::move(pass));
    return place;
  }

  void OrderGroups() {
    std::vector<Group> groups = std::exchange(schedule_.groups_, {});
    std::vector<size_t> order(groups.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t i) { return std::pair(groups[i].level, i); });
    for (const size_t i : order) schedule_.groups_.push_back(std::move(groups[i]));
  }

  void CountMemory() {
    double all_tiles_bytes = 0;
    for (const Group& group : schedule_.groups_) {
      double tiles = 0;
      for (const std::unique_ptr<Pass>& pass : group.passes) {
        tiles = std::max(tiles, static_cast<double>(pass->likely_tiles()));
      }
      all_tiles_bytes += tiles * static_cast<double>(group.cost.memory_bytes);
      schedule_.work_ += tiles * group.cost.work;
      schedule_.batch_bytes_ = std::max(schedule_.batch_bytes_, group.cost.memory_bytes);
      schedule_.held_bytes_ = std::max(schedule_.held_bytes_, group.held_bytes);
    }
    const double usual =
        std::min(all_tiles_bytes, static_cast<double>(schedule_.usual_batch_bytes_));
    schedule_.batch_bytes_ = std::max(schedule_.batch_bytes_, static_cast<int64_t>(usual));
    for (const Buffer& buffer : analysis_.buffers()) {
      if (buffer.needs_memory()) schedule_.stored_bytes_ += buffer.bytes();
    }
  }

  // The caller's tensors that would be read more than once are kept, from the smallest on.
  void KeepReread() {
    std::vector<Buffer*> reread;
    for (Buffer& buffer : analysis_.buffers()) {
      const auto reading = readings_.find(&buffer);
      if (!buffer.stored && reading != readings_.end() && reading->second.again)
        reread.push_back(&buffer);
    }
    std::ranges::sort(reread, {}, [](const Buffer* buffer) {
      return std::pair(buffer->bytes(), buffer->lazy->number);
    });
    int64_t room =
        std::min(kMaxKeptBytes, options_.max_memory_bytes / 2 - schedule_.memory_bytes());
    for (Buffer* buffer : reread) {
      room -= buffer->bytes();
      if (room < 0) break;
      buffer->stored = true;
      schedule_.stored_bytes_ += buffer->bytes();
    }
  }

  TileSchedule& schedule_;
  const Options& options_;
  Analysis& analysis_;
  const graph::Dataflow& flow_;
  graph::Meter meter_;
  absl::flat_hash_map<GroupKey, size_t> open_groups_;
  // For each lazy buffer, the first tile that loads its first element, and whether another does
  // too.
  absl::flat_hash_map<const Buffer*, Reading> readings_;
  int64_t probed_arrays_ = 0;
  struct {
    int64_t memory_bytes = 0;
    std::string reason;
  } costliest_;
};

TileSchedule::TileSchedule(const Program& program, const Options& options)
    : workload_(program, options.tiling),
      analysis_(workload_.flow, options.tiling, options.max_memory_bytes),
      outputs_(static_cast<int32_t>(program.outputs.size())),
      usual_batch_bytes_(std::min(options.on_gpu ? kResidentBatchBytes : kUsualBatchBytes,
                                  options.max_memory_bytes / 6)),
      max_touched_bytes_(options.on_gpu ? kMaxResidentTouchedBytes : kMaxTouchedBytes) {
  if (!options.on_gpu) return;
  for (const OutputBuffer& output : program.outputs) {
    output_buffers_.push_back({output.dtype, output.elements});
  }
}

void TileSchedule::SetResidentOutputs(std::span<const DeviceView> views) {
  for (size_t i = 0; i < views.size(); ++i) {
    if (views[i].data != nullptr) output_buffers_[i].resident = &views[i];
  }
}

absl::StatusOr<std::unique_ptr<TileSchedule>> TileSchedule::Make(const Program& program,
                                                                 const Options& options) {
  std::unique_ptr<TileSchedule> schedule(new TileSchedule(program, options));
  TDREDUCE_RETURN_IF_ERROR(Planner(*schedule, options).Run());
  return schedule;
}

absl::StatusOr<std::unique_ptr<Batch>> TileSchedule::NextBatch() {
  if (next_group_ == groups_.size()) return nullptr;
  auto batch = std::make_unique<Batch>();
  const int32_t level = groups_[next_group_].level;
  for (TileCost total; next_group_ < groups_.size() && !batch->closed();) {
    Group& group = groups_[next_group_];
    const bool is_first = total.memory_bytes == 0;
    total.memory_bytes += group.cost.memory_bytes;
    total.touched_bytes += group.cost.touched_bytes;
    const bool fits =
        total.memory_bytes <= usual_batch_bytes_ && total.touched_bytes <= max_touched_bytes_;
    if (!is_first && (!fits || group.level != level)) break;
    const auto needs_it = [&](const std::unique_ptr<Pass>& pass) {
      return pass->Needs(next_tile_);
    };
    while (next_tile_ + 1 < group.tiles && std::ranges::none_of(group.passes, needs_it)) {
      ++next_tile_;
    }
    for (const std::unique_ptr<Pass>& pass : group.passes) {
      if (needs_it(pass)) TDREDUCE_RETURN_IF_ERROR(pass->AddTile(next_tile_, *batch));
    }
    if (++next_tile_ < group.tiles) continue;
    batch->Deliver([&group](const Batch::Outputs&) {
      group.passes.clear();
      return absl::OkStatus();
    });
    next_tile_ = 0;
    ++next_group_;
  }
  return batch;
}

}  // namespace tdreduce::core
