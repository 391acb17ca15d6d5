#pragma once

#include <nanobind/nanobind.h>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

// Between Python, which holds the GIL and raises exceptions, and the engine, which does neither.
namespace tdreduce::python {

namespace nb = nanobind;

// Adds the exception `Failure`, whose arguments are a status's code and the bytes of its message.
void DefineFailure(nb::module_& module);

// Raises a Failure, unless the status is OK.
void Check(const absl::Status& status);

template <class T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// Runs `work` without the GIL. It raises what Python code beneath `work` has raised, or else the
// status. A daemon thread that finds the interpreter gone stays here until the process ends.
void RunWithoutGil(absl::FunctionRef<absl::Status()> work);

// The rest is for code beneath RunWithoutGil, on the same thread. Its errors must end the work.

// Runs `work` with the GIL, and keeps what it raises for RunWithoutGil.
absl::Status RunWithGil(absl::FunctionRef<void()> work);

// Calls a Python function with the GIL held, and may be used anywhere.
nb::object CallPython(nb::handle function, const nb::tuple& arguments);

// Runs signal handlers, and so lets Ctrl-C raise. Most of the time it only reads the clock.
absl::Status PollSignals();

}  // namespace tdreduce::python
