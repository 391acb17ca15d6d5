// Streams are queues of operations, which wait there until someone synchronises.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "tests/cuda_host/harness/machine.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct CUstream_st {
  std::deque<std::function<void()>> queue;
};

struct CUevent_st {
  // One per cudaEventRecord: a wait is for the record that was the latest when it was enqueued.
  struct Record {
    cudaStream_t stream = nullptr;
    std::optional<std::chrono::steady_clock::time_point> reached;
  };
  std::shared_ptr<Record> latest;
  unsigned flags = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace cuda_host {
namespace {

std::vector<cudaStream_t>& Streams() {
  static auto* const streams = new std::vector<cudaStream_t>;
  return *streams;
}

cudaError_t Enqueue(Machine& machine, cudaStream_t stream, std::function<void()> operation) {
  if (std::ranges::count(Streams(), stream) == 0) {
    return machine.Violate(cudaErrorInvalidValue, "used the default stream or a destroyed one");
  }
  stream->queue.push_back(std::move(operation));
  Counters& counters = machine.counters;
  ++counters.pending_operations;
  counters.peak_busy_streams = std::max<int64_t>(
      counters.peak_busy_streams,
      std::ranges::count_if(Streams(), [](cudaStream_t other) { return !other->queue.empty(); }));
  return cudaSuccess;
}

// After a sticky error, work is dropped.
void RunNext(Machine& machine, cudaStream_t stream) {
  const std::function<void()> operation = std::move(stream->queue.front());
  stream->queue.pop_front();
  --machine.counters.pending_operations;
  if (machine.sticky == cudaSuccess) operation();
}

void RunStream(Machine& machine, cudaStream_t stream) {
  while (!stream->queue.empty()) RunNext(machine, stream);
}

// Called before a wait for `stream`. In reverse order the other streams run first, so that a
// missing dependency between streams shows in one order or the other.
void RunOtherStreams(Machine& machine, cudaStream_t stream) {
  if (machine.options.order != Order::kReverse) return;
  for (cudaStream_t other : Streams()) {
    if (other != stream) RunStream(machine, other);
  }
}

bool IsWithinLimits(const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const bool one_dimensional = grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1;
  return one_dimensional && grid.x >= 1 && grid.x <= INT32_MAX && block.x >= 1 &&
         block.x <= kMaxBlockThreads && config.dynamicSmemBytes <= kMaxSharedBytes;
}

}  // namespace

void RunAllStreams(Machine& machine) {
  for (cudaStream_t stream : Streams()) RunStream(machine, stream);
}

cudaError_t EnqueueKernel(const cudaLaunchConfig_t& config, std::function<void()> thread,
                          const void* kernel) {
  return Call([&](Machine& machine) {
    if (!IsWithinLimits(config)) {
      return machine.Violate(cudaErrorInvalidConfiguration, "a launch is outside its limits");
    }
    ++machine.counters.launches;
    if (machine.launch_observer != nullptr) machine.launch_observer(kernel);
    if (machine.options.on_launch) machine.options.on_launch();
    return Enqueue(machine, config.stream, [&machine, config, thread = std::move(thread)] {
      if (!machine.options.miscomputes) RunGrid(machine, config, thread);
    });
  });
}

}  // namespace cuda_host

using cuda_host::Call;
using cuda_host::CallRegardless;
using cuda_host::Enqueue;
using cuda_host::Machine;
using cuda_host::RunNext;
using cuda_host::RunOtherStreams;
using cuda_host::RunStream;
using cuda_host::Space;
using cuda_host::Streams;

// CUDA accepts pageable memory too, but then the copy overlaps nothing; here that is a violation.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Call([&](Machine& machine) {
    const bool up = kind == cudaMemcpyHostToDevice;
    const std::optional<Space> host = machine.SpaceOf(up ? from : to, bytes);
    if (machine.SpaceOf(up ? to : from, bytes) != Space::kDevice || !host ||
        host == Space::kDevice) {
      return machine.Violate(cudaErrorInvalidValue, "a copy is outside device or pinned memory");
    }
    ++(up ? machine.counters.uploads : machine.counters.downloads);
    (up ? machine.counters.uploaded_bytes : machine.counters.downloaded_bytes) +=
        static_cast<int64_t>(bytes);
    if (host == Space::kRegistered) machine.counters.direct_bytes += static_cast<int64_t>(bytes);
    return Enqueue(machine, stream, [=] { std::memcpy(to, from, bytes); });
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return Call([&](Machine& machine) {
    *stream = Streams().emplace_back(new CUstream_st);
    ++machine.counters.live_resources;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return CallRegardless([&](Machine& machine) {
    if (!stream->queue.empty()) machine.Violate(cudaErrorInvalidValue, "destroyed a busy stream");
    RunStream(machine, stream);
    std::erase(Streams(), stream);
    delete stream;
    --machine.counters.live_resources;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return CallRegardless([&](Machine& machine) {
    ++machine.counters.spinning_waits;
    RunOtherStreams(machine, stream);
    RunStream(machine, stream);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return Call([&](Machine& machine) {
    return Enqueue(machine, stream, [&machine, record = event->latest] {
      while (record != nullptr && !record->reached && machine.sticky == cudaSuccess) {
        RunNext(machine, record->stream);
      }
    });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return Call([&](Machine& machine) {
    *event = new CUevent_st{.flags = flags};
    ++machine.counters.live_resources;
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return CallRegardless([&](Machine& machine) {
    delete event;
    --machine.counters.live_resources;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call([&](Machine& machine) {
    event->latest = std::make_shared<CUevent_st::Record>();
    event->latest->stream = stream;
    return Enqueue(machine, stream, [record = event->latest] {
      record->reached = std::chrono::steady_clock::now();
    });
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return CallRegardless([&](Machine& machine) {
    if ((event->flags & cudaEventBlockingSync) == 0) ++machine.counters.spinning_waits;
    const auto record = event->latest;
    if (record == nullptr || record->reached) return;
    RunOtherStreams(machine, record->stream);
    while (!record->reached && !record->stream->queue.empty()) RunNext(machine, record->stream);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t begin, cudaEvent_t end) {
  return Call([&](Machine& machine) {
    if (!begin->latest || !end->latest || !begin->latest->reached || !end->latest->reached) {
      return machine.Violate(cudaErrorInvalidValue, "timed an event that has not happened");
    }
    const auto elapsed = *end->latest->reached - *begin->latest->reached;
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
    return cudaSuccess;
  });
}
