#pragma once

#include <memory>

#include "client/python/native/gil.h"
#include "engine/formats/tensor_reader.h"

namespace tdreduce::python {

// The elements of a tensor that lies in files.
struct FileTensor {
  std::shared_ptr<formats::TensorReader> reader;
};

// Adds the classes FileSet, Dataset and FileTensor.
void DefineFiles(nb::module_& module);

}  // namespace tdreduce::python
