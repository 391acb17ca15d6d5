#include "client/python/native/gil.h"

#include <unistd.h>

#include <chrono>
#include <exception>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace tdreduce::python {
namespace {

// Signals are looked for this seldom, since taking the GIL from a busy thread costs 5 ms.
constexpr std::chrono::milliseconds kPollInterval(100);

nb::handle failure_type;

// The state of one call of RunWithoutGil.
struct Release {
  PyThreadState* thread;
  std::chrono::steady_clock::time_point next_poll;
  std::exception_ptr raised = nullptr;
};

thread_local Release* current_release = nullptr;

// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown with pthread_exit.
// That unwinds the stack, where destructors would use Python without the GIL, or abort. So the
// thread is parked at the first frame, as later versions do. `call` must not throw.
[[gnu::noinline]] void ParkIfEnded(absl::FunctionRef<void()> call) {
  absl::Cleanup park = [] {
    while (true) pause();
  };
  call();
  std::move(park).Cancel();
}

void TakeGil(PyThreadState* thread) {
  ParkIfEnded([thread] { PyEval_RestoreThread(thread); });
}

}  // namespace

void DefineFailure(nb::module_& module) {
  failure_type = PyErr_NewException("tdreduce._native.Failure", nullptr, nullptr);
  if (!failure_type.is_valid()) throw nb::python_error();
  module.attr("Failure") = failure_type;
}

void Check(const absl::Status& status) {
  if (status.ok()) return;
  const nb::tuple arguments =
      nb::make_tuple(absl::StatusCodeToString(status.code()).c_str(),
                     nb::bytes(status.message().data(), status.message().size()));
  PyErr_SetObject(failure_type.ptr(), arguments.ptr());
  throw nb::python_error();
}

void RunWithoutGil(absl::FunctionRef<absl::Status()> work) {
  Release release{PyEval_SaveThread(), std::chrono::steady_clock::now() + kPollInterval};
  absl::Status status;
  {
    const absl::Cleanup restore = [&, outer = std::exchange(current_release, &release)] {
      current_release = outer;
      TakeGil(release.thread);
    };
    status = work();
  }
  if (release.raised) std::rethrow_exception(release.raised);
  Check(status);
}

absl::Status RunWithGil(absl::FunctionRef<void()> work) {
  Release& release = *current_release;
  if (!release.raised) {
    TakeGil(release.thread);
    try {
      work();
    } catch (...) {
      release.raised = std::current_exception();
    }
    PyEval_SaveThread();
  }
  return release.raised ? absl::CancelledError("Python raised an exception") : absl::OkStatus();
}

nb::object CallPython(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = nullptr;
  ParkIfEnded([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

absl::Status PollSignals() {
  const auto now = std::chrono::steady_clock::now();
  if (now < current_release->next_poll) return absl::OkStatus();
  current_release->next_poll = now + kPollInterval;
  return RunWithGil([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace tdreduce::python
