#pragma once

#include <nanobind/ndarray.h>

#include <memory>

#include "client/python/native/gil.h"
#include "engine/tensor/device_view.h"
#include "tdreduce/tensor.h"

namespace tdreduce::python {

// A tensor on a GPU, which it keeps alive. Making and destroying one need the GIL.
struct GpuArray {
  // Takes over a DLPack capsule. Null unless that holds aligned elements in a GPU's memory, in the
  // shape and of the size that `like` has.
  static std::unique_ptr<GpuArray> Import(nb::handle capsule, const Tensor& like);

  nb::ndarray<nb::ro> owner;
  int gpu = 0;
  DeviceView view;
};

}  // namespace tdreduce::python
