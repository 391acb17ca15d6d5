#include "client/python/native/gpu_array.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::python {
namespace {

// As few runs as will do, and none for a row-major array.
Runs StridesOf(const nb::ndarray<nb::ro>& array) {
  Runs runs;
  for (size_t dim = 0; dim < array.ndim(); ++dim) {
    const Run run{array.shape_ptr()[dim], array.stride(dim)};
    if (run.size == 0) return {};
    if (run.size == 1) continue;
    if (!runs.empty() && runs.back().stride == run.size * run.stride) {
      runs.back() = {runs.back().size * run.size, run.stride};
    } else {
      runs.push_back(run);
    }
  }
  if (runs.size() == 1 && runs.front().stride == 1) runs.clear();
  return runs;
}

}  // namespace

std::unique_ptr<GpuArray> GpuArray::Import(nb::handle capsule, const Tensor& like) {
  auto array = nb::cast<nb::ndarray<nb::ro>>(capsule, /*convert=*/false);
  const bool is_on_gpu = array.device_type() == nb::device::cuda::value ||
                         array.device_type() == nb::device::cuda_managed::value;
  const bool is_like = std::ranges::equal(std::span(array.shape_ptr(), array.ndim()), like.shape) &&
                       std::cmp_equal(array.itemsize(), SizeOf(like.dtype));
  if (array.data_handle() == nullptr && array.size() > 0) {
    Check(Invalid("a tensor of shape ", FormatShape(like.shape), " has no memory"));
  }
  if (!is_on_gpu || !is_like || reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() != 0) {
    return nullptr;
  }
  DeviceView view{static_cast<std::byte*>(const_cast<void*>(array.data())), StridesOf(array)};
  const int gpu = array.device_id();
  return std::make_unique<GpuArray>(GpuArray{std::move(array), gpu, std::move(view)});
}

}  // namespace tdreduce::python
