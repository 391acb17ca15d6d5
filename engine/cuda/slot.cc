#include "engine/cuda/slot.h"

#include "engine/cuda/annotations.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {

absl::StatusOr<std::unique_ptr<Slot>> Slot::Create(Context& context, const Footprint& capacity) {
  auto slot = std::make_unique<Slot>(context, capacity);
  const auto on_device = [&](std::byte*& data, int64_t bytes) {
    return context.Check(cudaMalloc(&data, bytes), "allocate device memory");
  };
  const auto mirrored = [&](StagedBuffer& mirror, int64_t bytes) {
    TDREDUCE_RETURN_IF_ERROR(on_device(mirror.device, bytes));
    return context.Check(cudaMallocHost(&mirror.host, bytes), "allocate pinned memory");
  };
  TDREDUCE_RETURN_IF_ERROR(on_device(slot->states, capacity.states));
  TDREDUCE_RETURN_IF_ERROR(mirrored(slot->upload, capacity.upload));
  TDREDUCE_RETURN_IF_ERROR(mirrored(slot->download, capacity.download));
  TDREDUCE_RETURN_IF_ERROR(context.Check(
      cudaStreamCreateWithFlags(&slot->stream, cudaStreamNonBlocking), "create a stream"));
  const auto create = [&](cudaEvent_t& event, unsigned flags) {
    return context.Check(cudaEventCreateWithFlags(&event, flags), "create an event");
  };
  TDREDUCE_RETURN_IF_ERROR(create(slot->kernels_begin, cudaEventDefault));
  TDREDUCE_RETURN_IF_ERROR(create(slot->kernels_end, cudaEventDefault));
  TDREDUCE_RETURN_IF_ERROR(create(slot->idle, cudaEventBlockingSync | cudaEventDisableTiming));
  return slot;
}

// Nobody can act on a failure here, but a sticky one is noted.
Slot::~Slot() {
  for (cudaEvent_t event : {kernels_begin, kernels_end, idle}) {
    if (event != nullptr) context.Check(cudaEventDestroy(event), "destroy an event").IgnoreError();
  }
  if (stream != nullptr) context.Check(cudaStreamDestroy(stream), "destroy a stream").IgnoreError();
  for (std::byte* data : {upload.device, states, download.device}) {
    if (data != nullptr) context.Check(cudaFree(data), "free device memory").IgnoreError();
  }
  for (std::byte* data : {upload.host, download.host}) {
    if (data != nullptr) context.Check(cudaFreeHost(data), "free pinned memory").IgnoreError();
  }
}

void Slot::Reset() const {
  for (std::byte* data : {upload.device, upload.host, states, download.device, download.host}) {
    MarkUnused(data);
  }
}

absl::Status Slot::Record(cudaEvent_t event) const {
  return context.Check(cudaEventRecord(event, stream), "record an event");
}

// Waits on a blocking event, since a wait for a stream spins and burns a core of a container's
// quota. The device's flags could change that, but they belong to the whole process.
absl::Status Slot::Wait() const {
  const char* const action = "run the copies and kernels";
  absl::Status recorded = context.Check(cudaEventRecord(idle, stream), action);
  if (recorded.ok()) return context.Check(cudaEventSynchronize(idle), action);
  context.Check(cudaStreamSynchronize(stream), action).IgnoreError();
  return recorded;
}

absl::StatusOr<double> Slot::KernelSeconds() const {
  float milliseconds = 0;
  TDREDUCE_RETURN_IF_ERROR(context.Check(
      cudaEventElapsedTime(&milliseconds, kernels_begin, kernels_end), "time the kernels"));
  return milliseconds / 1e3;
}

}  // namespace tdreduce::gpu
