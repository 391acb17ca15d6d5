// Sanitizers cannot follow a change of stacks, so this file is built without them and tells them of
// each one instead.
#include "server/admission/fiber.h"

#include <sys/mman.h>

#include <boost/context/continuation.hpp>
#include <cstddef>
#include <new>
#include <utility>

#ifdef TDREDUCE_ASAN
#include <sanitizer/common_interface_defs.h>
#endif
#ifdef TDREDUCE_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace tdreduce::server {
namespace {

// As much as a thread has. Only the pages that are touched take memory.
constexpr size_t kStackBytes = 8 << 20;

// A stack as the sanitizers know it.
struct Stack {
  const void* bottom = nullptr;
  size_t bytes = 0;
  void* asan_frames = nullptr;
  void* tsan_fiber = nullptr;
};

// `from` is null if its stack is left for good.
void BeforeSwitch([[maybe_unused]] Stack* from, [[maybe_unused]] const Stack& to) {
#ifdef TDREDUCE_ASAN
  __sanitizer_start_switch_fiber(from != nullptr ? &from->asan_frames : nullptr, to.bottom,
                                 to.bytes);
#endif
#ifdef TDREDUCE_TSAN
  if (from != nullptr) from->tsan_fiber = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(to.tsan_fiber, 0);
#endif
}

void AfterSwitch([[maybe_unused]] Stack& from, [[maybe_unused]] const Stack& to) {
#ifdef TDREDUCE_ASAN
  __sanitizer_finish_switch_fiber(to.asan_frames, &from.bottom, &from.bytes);
#endif
}

// Unlike Boost's, it fails cleanly when the process is out of mappings.
class GuardedStack {
 public:
  static boost::context::stack_context allocate() {
    void* const bottom = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (bottom == MAP_FAILED) throw std::bad_alloc();
    if (mprotect(bottom, kGuardBytes, PROT_NONE) != 0) {
      munmap(bottom, kStackBytes);
      throw std::bad_alloc();
    }
    madvise(bottom, kStackBytes, MADV_NOHUGEPAGE);  // Or an idle call could take 2 MiB.
    return {.size = kStackBytes, .sp = static_cast<std::byte*>(bottom) + kStackBytes};
  }

  static void deallocate(const boost::context::stack_context& stack) {
    munmap(static_cast<std::byte*>(stack.sp) - stack.size, stack.size);
  }

 private:
  static constexpr size_t kGuardBytes = 256 << 10;
};

}  // namespace

// Boost's `fiber` will not do. In recent versions it keeps the address of a thread's exception
// state across a switch, and so writes to the old thread's after being resumed from another.
class Fiber::Context {
 public:
  Context() {
    const boost::context::stack_context memory = GuardedStack::allocate();
    own_ = {.bottom = static_cast<std::byte*>(memory.sp) - memory.size, .bytes = memory.size};
#ifdef TDREDUCE_TSAN
    own_.tsan_fiber = __tsan_create_fiber(0);
#endif
    BeforeSwitch(&callers_, own_);
    fiber_ = boost::context::callcc(
        std::allocator_arg, {memory.sp, memory.size, memory}, GuardedStack(),
        [this](boost::context::continuation&& caller) { return RunBodies(std::move(caller)); });
    AfterSwitch(own_, callers_);
  }

  ~Context() {
    Enter();
#ifdef TDREDUCE_TSAN
    __tsan_destroy_fiber(own_.tsan_fiber);
#endif
  }

  void Enter() {
    BeforeSwitch(&callers_, own_);
    fiber_ = std::move(fiber_).resume();
    AfterSwitch(own_, callers_);
  }

  void Leave() {
    BeforeSwitch(&own_, callers_);
    caller_ = std::move(caller_).resume();
    AfterSwitch(callers_, own_);
  }

  const std::function<void()>* body = nullptr;

 private:
  boost::context::continuation RunBodies(boost::context::continuation caller) {
    caller_ = std::move(caller);
    AfterSwitch(callers_, own_);
    for (Leave(); body != nullptr; Leave()) {
      (*body)();
      body = nullptr;
    }
    BeforeSwitch(nullptr, callers_);
    return std::move(caller_);
  }

  Stack own_;
  Stack callers_;
  boost::context::continuation fiber_;
  boost::context::continuation caller_;
};

Fiber::Fiber() : context_(std::make_unique<Context>()) {}

Fiber::~Fiber() = default;

bool Fiber::Start(const std::function<void()>& body) {
  context_->body = &body;
  return Resume();
}

bool Fiber::Resume() {
  context_->Enter();
  return context_->body == nullptr;
}

void Fiber::Suspend() { context_->Leave(); }

}  // namespace tdreduce::server
