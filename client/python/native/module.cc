// The module tdreduce._native, which _native.pyi describes.
#include "client/python/native/call.h"
#include "client/python/native/files.h"
#include "client/python/native/gil.h"

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);  // A daemon thread keeps its call when the interpreter exits.
  module.attr("VERSION") = TDREDUCE_VERSION;
  tdreduce::python::DefineFailure(module);
  tdreduce::python::DefineCalls(module);
  tdreduce::python::DefineFiles(module);
}
