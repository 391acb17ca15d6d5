#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/cuda/addresses.h"
#include "engine/cuda/slot.h"
#include "engine/cuda/steps/packed_views.h"
#include "engine/cuda/tables.h"
#include "engine/plan/program.h"

namespace tdreduce::gpu {

// What is to be uploaded, launched and downloaded for steps that keep all their data on the device.
// Writing one calls no CUDA function. It is written twice: first as a dry run, which has no memory
// and only measures, and then for a run, which may ask for no more than the dry run did.
//
// It holds one stage at a time. The caller's tensors, the packed views and the temporaries of an
// expression keep their places from stage to stage; tables and scratch memory lie behind them and
// are reused.
class CommandList {
 public:
  // Device memory is the upload, the states and the download of `layout`, one after another.
  struct Memory {
    std::byte* device = nullptr;
    Footprint layout;
    std::byte* host_workspace = nullptr;
    std::byte* output_block = nullptr;
  };
  // On the device, each range follows the one before it at a multiple of kDeviceAlignment.
  template <class Byte>
  struct Range {
    Byte* host = nullptr;
    int64_t bytes = 0;
  };
  // An index on the device that the host must have before the stage's steps are added.
  struct Fetch {
    const std::byte* from = nullptr;
    Range<std::byte> to;
  };
  struct Launch {
    std::function<cudaError_t(cudaStream_t)> enqueue;
    const char* action = nullptr;
    int64_t blocks = 0;
  };

  CommandList(const Program& program, const PackedViews& views, const Memory& memory)
      : program_(program), views_(views), memory_(memory), is_held_(IsHeld(program)) {}

  // Moves on to the program's next stage. The device must have finished with the last one.
  void Begin(const Stage& stage);
  // In place of Begin and a stage's steps: lists the copies that gather the packed views before the
  // first stage, or scatter them after the last.
  void CopyViews(PackedViews::Direction direction);

  const Stage& stage() const { return *stage_; }
  // Null unless the program is held.
  const Addresses* addresses() const { return is_held_ ? &addresses_ : nullptr; }
  // A routing's index, with its elements in host memory.
  InputBuffer OnHost(int32_t index) const;
  // A dry run's addresses are all null, and whoever writes it must read no elements.
  bool is_dry_run() const { return memory_.device == nullptr; }

  // All of these but the first return addresses on the device.
  std::byte* HostScratch(int64_t bytes);
  std::byte* Scratch(int64_t bytes);
  // Uploads host memory without a copy of its own, so that must stay as it is until the run ends.
  const std::byte* Borrow(const void* host, int64_t bytes);
  const std::byte* Input(int32_t input);
  Factor FactorOf(const Broadcast& broadcast);
  Elements ElementsOf(const StepSource& source);
  Output OutputOf(int32_t output, const Finish& finish = {});

  template <class Container>
  const typename Container::value_type* Put(const Container& values) {
    using T = typename Container::value_type;
    return reinterpret_cast<const T*>(Copy(values.data(), values.size() * sizeof(T)));
  }

  // Launches run in the order in which they are added.
  template <class Task, class... Extra>
  void AddLaunch(const char* action, const TaskList<Task>& tasks, const TaskTable<Task>& table,
                 cudaError_t (*launch)(const TaskTable<Task>&, cudaStream_t, Extra...),
                 Extra... extra) {
    if (tasks.blocks() == 0) return;
    launches_.push_back({[=](cudaStream_t stream) { return launch(table, stream, extra...); },
                         action, tasks.blocks()});
  }
  template <class Task>
  void AddLaunch(const char* action, const TaskList<Task>& tasks,
                 cudaError_t (*launch)(const TaskTable<Task>&, cudaStream_t)) {
    AddLaunch(action, tasks, tasks.Put(*this), launch);
  }

  const Footprint& footprint() const { return used_; }
  int64_t host_bytes() const { return host_bytes_; }
  const std::vector<Fetch>& fetches() const { return fetches_; }
  // Where in device memory the first of the stage's uploads goes.
  int64_t upload_offset() const { return upload_offset_; }
  const std::vector<Range<const std::byte>>& uploads() const { return uploads_; }
  const std::vector<Launch>& launches() const { return launches_; }
  const std::vector<Range<std::byte>>& downloads() const { return downloads_; }

 private:
  void SettleTensors();
  const std::byte* Keep(const InputBuffer& input);
  std::byte* AddressOf(const DeviceView& view, DType dtype) const;
  std::byte* PlaceOutput(const OutputBuffer& output);
  const std::byte* Copy(const void* host, int64_t bytes);
  std::byte* Carve(std::byte* base, int64_t offset, int64_t& used, int64_t bytes) const;

  const Program& program_;
  const PackedViews& views_;
  const Memory memory_;
  const bool is_held_;
  // What outlasts a stage: the caller's tensors by address and size, and the bytes that they take.
  absl::flat_hash_map<std::pair<const std::byte*, int64_t>, const std::byte*> kept_;
  int64_t kept_bytes_ = 0;
  int64_t nameless_bytes_ = 0;  // Of those in a dry run that have no address.

  const Stage* stage_ = nullptr;
  std::byte* packed_views_ = nullptr;
  Addresses addresses_;
  absl::flat_hash_map<int32_t, const std::byte*> fetched_;  // By input.
  std::vector<Fetch> fetches_;
  int64_t upload_offset_ = 0;
  Footprint used_;
  int64_t host_bytes_ = 0;
  std::vector<std::optional<const std::byte*>> inputs_;  // Each is uploaded once.
  std::pmr::monotonic_buffer_resource copies_;
  std::vector<Range<const std::byte>> uploads_;
  std::vector<Launch> launches_;
  std::vector<Range<std::byte>> downloads_;
};

}  // namespace tdreduce::gpu
