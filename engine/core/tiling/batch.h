#pragma once

#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/core/tiling/analysis.h"
#include "engine/core/tiling/window.h"
#include "engine/graph/dataflow/dataflow.h"
#include "engine/support/thread_pool.h"
#include "engine/tensor/device_view.h"

namespace tdreduce::core {

// Some tiles that run as one program: what they load, compute and deliver.
class Batch {
 public:
  struct Load {
    const Buffer* buffer = nullptr;
    Window window;
    graph::ArrayId array = graph::kNoArray;  // Stands for it in the batch's dataflow.
    // The array is not packed: it spans the buffer from the window's first element to its last.
    bool has_gaps = false;

    int64_t bytes() const { return window.elements() * SizeOf(buffer->dtype); }
    // What must be copied if the buffer is in memory: nothing where it is read in place.
    int64_t CopiedBytes() const { return has_gaps || window.contiguous() ? 0 : bytes(); }
  };

  // The elements of the arrays that were wanted, by the numbers that Want gave.
  class Outputs {
   public:
    Outputs(const Program& program, const std::byte* block, ThreadPool& threads)
        : program_(program), block_(block), threads_(threads) {}

    ThreadPool& threads() const { return threads_; }  // For a delivery to share its work.
    const std::byte* operator[](int32_t output) const {
      return block_ + program_.outputs[output].offset;
    }

   private:
    const Program& program_;
    const std::byte* block_;
    ThreadPool& threads_;
  };
  using Delivery = std::function<absl::Status(const Outputs&)>;

  // A probe is only measured, and never run.
  explicit Batch(bool is_probe = false) : is_probe_(is_probe) {}

  bool is_probe() const { return is_probe_; }
  graph::Dataflow& flow() { return flow_; }
  const graph::Dataflow& flow() const { return flow_; }
  const std::vector<Load>& loads() const { return loads_; }
  const std::vector<graph::Wanted>& wanted() const { return wanted_; }

  // Tiles that need the same window of a buffer, or the same routing, share it.
  graph::ArrayId AddLoad(const Buffer& buffer, const Window& window, bool has_gaps = false);
  int32_t AddRouting(Routing routing);
  // Makes the array an output of the batch, and returns its number. They count up from 0.
  int32_t Want(graph::ArrayId array, DType dtype);
  // Has the backend write an output as a window of a resident buffer. Outputs then lacks it.
  void Store(int32_t output, const Buffer& buffer, const Window& window);
  // Deliveries follow the run, in this order.
  void Deliver(Delivery delivery) { deliveries_.push_back(std::move(delivery)); }

  // Says that the next tile of some pass needs what this batch delivers.
  void Close() { closed_ = true; }
  bool closed() const { return closed_; }

  // The batch as a program. Its inputs are the loads: in place if they are resident, and otherwise
  // wherever Dataflow::Bind has put them. It must not outlive the batch.
  absl::StatusOr<Program> MakeProgram() const;
  absl::Status Finish(const Outputs& outputs) const;

 private:
  const DeviceView& ViewOf(const Buffer& buffer, const Window& window);

  const bool is_probe_;
  bool closed_ = false;
  graph::Dataflow flow_;
  std::vector<Load> loads_;
  absl::flat_hash_map<std::tuple<const Buffer*, Window, bool>, graph::ArrayId> loaded_;
  absl::flat_hash_map<std::vector<int64_t>, int32_t> routings_;
  std::vector<graph::Wanted> wanted_;
  std::vector<Delivery> deliveries_;
  std::forward_list<DeviceView> views_;
  std::vector<std::pair<int32_t, const DeviceView*>> stores_;
};

}  // namespace tdreduce::core
