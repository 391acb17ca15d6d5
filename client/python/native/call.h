#pragma once

#include "client/python/native/gil.h"

namespace tdreduce::python {

// Adds the classes Runtime and Call.
void DefineCalls(nb::module_& module);

}  // namespace tdreduce::python
