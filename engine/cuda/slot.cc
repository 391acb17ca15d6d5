#include "engine/cuda/slot.h"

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
  for (cudaEvent_t* event : {&slot->kernels_begin, &slot->kernels_end}) {
    TDREDUCE_RETURN_IF_ERROR(context.Check(cudaEventCreate(event), "create an event"));
  }
  return slot;
}

// Nobody can act on a failure here, but a sticky one is noted.
Slot::~Slot() {
  for (cudaEvent_t event : {kernels_begin, kernels_end}) {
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

absl::Status Slot::Record(cudaEvent_t event) const {
  return context.Check(cudaEventRecord(event, stream), "record an event");
}

absl::Status Slot::Wait() const {
  return context.Check(cudaStreamSynchronize(stream), "run the copies and kernels");
}

absl::StatusOr<double> Slot::KernelSeconds() const {
  float milliseconds = 0;
  TDREDUCE_RETURN_IF_ERROR(context.Check(
      cudaEventElapsedTime(&milliseconds, kernels_begin, kernels_end), "time the kernels"));
  return milliseconds / 1e3;
}

}  // namespace tdreduce::gpu
