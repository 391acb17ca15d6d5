#include "engine/cuda/transfer.h"

#include <cstring>

#include "engine/cuda/annotations.h"
#include "engine/cuda/rounds.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {

const std::byte* Upload::Begin() {
  size_ = RoundUp(size_, kDeviceAlignment);
  return buffer_.device + size_;
}

void Upload::Append(const std::byte* data, int64_t bytes) {
  if (bytes < direct_copy_bytes_ || !slot_.context.IsPinned(data, bytes)) return Stage(data, bytes);
  MarkArray(buffer_.device + size_, bytes);
  copies_.push_back({data, size_, bytes});
  staging_ = false;
  size_ += bytes;
}

void Upload::Stage(const void* data, int64_t bytes) {
  MarkArray(buffer_.device + size_, bytes);
  std::memcpy(buffer_.host + size_, data, bytes);
  if (!staging_) copies_.push_back({buffer_.host + size_, size_});
  staging_ = true;
  size_ += bytes;
  copies_.back().bytes = size_ - copies_.back().offset;
}

absl::Status Upload::Enqueue() {
  for (const Copy& copy : copies_) {
    TDREDUCE_RETURN_IF_ERROR(
        slot_.context.Check(cudaMemcpyAsync(buffer_.device + copy.offset, copy.from, copy.bytes,
                                            cudaMemcpyHostToDevice, slot_.stream),
                            "copy to the device"));
  }
  return absl::OkStatus();
}

std::byte* Download::Reserve(std::byte* destination, int64_t bytes) {
  const int64_t offset = size_;
  MarkArray(buffer_.device + offset, bytes);
  size_ += RoundUp(bytes, kDeviceAlignment);
  if (bytes >= direct_copy_bytes_ && slot_.context.IsPinned(destination, bytes)) {
    copies_.push_back({destination, offset, bytes});
    staging_ = false;
  } else {
    if (!staging_) copies_.push_back({buffer_.host + offset, offset});
    staging_ = true;
    copies_.back().bytes = offset + bytes - copies_.back().offset;
    deliveries_.push_back({destination, offset, bytes});
  }
  return buffer_.device + offset;
}

absl::Status Download::Enqueue() {
  for (const Copy& copy : copies_) {
    TDREDUCE_RETURN_IF_ERROR(
        slot_.context.Check(cudaMemcpyAsync(copy.to, buffer_.device + copy.offset, copy.bytes,
                                            cudaMemcpyDeviceToHost, slot_.stream),
                            "copy from the device"));
  }
  return absl::OkStatus();
}

void Download::Deliver() const {
  for (const Copy& copy : deliveries_) {
    std::memcpy(copy.to, buffer_.host + copy.offset, copy.bytes);
  }
}

}  // namespace tdreduce::gpu
