// Runs a kernel. Blocks take turns, and each thread is a fiber that runs alone up to its next
// barrier: the schedule under which a missing barrier does the most harm.
#include <cuda_pipeline.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <deque>
#include <memory>
#include <source_location>
#include <utility>
#include <vector>

#include "tests/cuda_host/harness/asan.h"
#include "tests/cuda_host/harness/machine.h"

dim3 threadIdx;
dim3 blockIdx;

// The array that the engine's kernels declare `extern __shared__`.
namespace tdreduce::gpu {
alignas(16) std::byte shared_memory[cuda_host::kMaxSharedBytes];
}  // namespace tdreduce::gpu

namespace cuda_host {
namespace {

using tdreduce::gpu::shared_memory;

struct Stack {
  const void* bottom = nullptr;
  size_t bytes = 0;
};

// Tells ASan, which otherwise takes a change of stacks for a wild pointer.
void BeginSwitch([[maybe_unused]] void** saved, [[maybe_unused]] const Stack& to) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(saved, to.bottom, to.bytes);
#endif
}

void EndSwitch([[maybe_unused]] void* saved, [[maybe_unused]] Stack* from) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(saved, &from->bottom, &from->bytes);
#endif
}

// A CUDA thread. It lasts as long as the process, and runs one block after another.
class Thread {
 public:
  struct Copy {
    void* to = nullptr;
    const void* from = nullptr;
    size_t bytes = 0;
  };

  // Sizes are staggered, or the tops of all stacks would compete for the same cache sets.
  explicit Thread(size_t index) : stack_{nullptr, (size_t{128} << 10) + index * 320} {
    boost::context::fixedsize_stack allocator(stack_.bytes);
    const boost::context::stack_context memory = allocator.allocate();
    stack_.bottom = static_cast<std::byte*>(memory.sp) - memory.size;
    fiber_ = boost::context::fiber(std::allocator_arg, {memory.sp, memory.size, memory}, allocator,
                                   [this](boost::context::fiber&& scheduler) {
                                     EndSwitch(nullptr, &scheduler_stack_);
                                     scheduler_ = std::move(scheduler);
                                     Serve();
                                     return std::move(scheduler_);
                                   });
  }

  void Assign(const std::function<void()>& body) {
    body_ = &body;
    copies.clear();
    commits.clear();
  }
  bool finished() const { return body_ == nullptr; }

  void Resume() {
    WatchThread({AddressOf(stack_.bottom), stack_.bytes});
    void* saved = nullptr;
    BeginSwitch(&saved, stack_);
    fiber_ = std::move(fiber_).resume();
    Stack from;
    EndSwitch(saved, &from);
  }

  void Yield() {
    void* saved = nullptr;
    BeginSwitch(&saved, scheduler_stack_);
    scheduler_ = std::move(scheduler_).resume();
    EndSwitch(saved, &scheduler_stack_);
  }

  std::source_location barrier;  // The last that it came to.
  std::vector<Copy> copies;      // Asynchronous ones that have not landed.
  std::vector<size_t> commits;   // How many of them each committed batch has.

 private:
  void Serve() {
    while (body_ != nullptr) {
      (*body_)();
      body_ = nullptr;
      Yield();
    }
  }

  Stack stack_;
  Stack scheduler_stack_;
  boost::context::fiber fiber_;
  boost::context::fiber scheduler_;
  const std::function<void()>* body_ = nullptr;
};

Thread* running = nullptr;
size_t shared_bytes = 0;

std::deque<Thread>& Threads(size_t count) {
  static auto* const threads = new std::deque<Thread>;
  while (threads->size() < count) threads->emplace_back(threads->size());
  return *threads;
}

unsigned InOrder(const Machine& machine, unsigned turn, unsigned count) {
  return machine.options.order == Order::kForward ? turn : count - 1 - turn;
}

// Barriers are the same if they stand at the same place in the source. The function's name tells
// the instances of a template apart.
bool IsSameBarrier(const std::source_location& a, const std::source_location& b) {
  return a.line() == b.line() && a.column() == b.column() &&
         (a.function_name() == b.function_name() ||
          std::strcmp(a.function_name(), b.function_name()) == 0);
}

void RunBlock(Machine& machine, unsigned count, const std::function<void()>& body) {
  std::memset(shared_memory, static_cast<int>(kPoison), shared_bytes);
  std::deque<Thread>& threads = Threads(count);
  for (unsigned i = 0; i < count; ++i) threads[i].Assign(body);
  for (unsigned waiting = count; waiting > 0;) {
    waiting = 0;
    std::source_location barrier;
    for (unsigned turn = 0; turn < count; ++turn) {
      threadIdx.x = InOrder(machine, turn, count);
      running = &threads[threadIdx.x];
      if (!running->finished()) running->Resume();
      if (running->finished()) continue;
      if (waiting++ == 0) barrier = running->barrier;
      if (!IsSameBarrier(running->barrier, barrier)) {
        machine.Violate(cudaErrorLaunchFailure,
                        "the threads of a block wait at different barriers");
      }
    }
    if (waiting != 0 && waiting != count) {
      machine.Violate(cudaErrorLaunchFailure, "only some threads of a block reached a barrier");
    }
  }
}

}  // namespace

void RunGrid(Machine& machine, const cudaLaunchConfig_t& config,
             const std::function<void()>& thread) {
  shared_bytes = config.dynamicSmemBytes;
  WatchGrid({AddressOf(shared_memory), shared_bytes});
  std::byte* const beyond = shared_memory + shared_bytes;
  const size_t beyond_bytes = kMaxSharedBytes - shared_bytes;
  std::memset(beyond, static_cast<int>(kPoison), beyond_bytes);
  ASAN_POISON_MEMORY_REGION(beyond, beyond_bytes);
  for (unsigned turn = 0; turn < config.gridDim.x && machine.sticky == cudaSuccess; ++turn) {
    blockIdx.x = InOrder(machine, turn, config.gridDim.x);
    RunBlock(machine, config.blockDim.x, thread);
  }
  ASAN_UNPOISON_MEMORY_REGION(beyond, beyond_bytes);
  if (beyond_bytes > 0 && !IsPoison(beyond, beyond_bytes)) {
    machine.Violate(cudaErrorIllegalAddress, "a kernel wrote outside its shared memory");
  }
  CheckGuards(machine);
}

}  // namespace cuda_host

using cuda_host::running;
using cuda_host::Watch;

// NOLINTBEGIN(bugprone-reserved-identifier)
void __syncthreads(std::source_location barrier) {
  const Watch unwatched(false);
  running->barrier = barrier;
  running->Yield();
}

void __pipeline_memcpy_async(void* shared, const void* global, size_t bytes) {
  const Watch unwatched(false);
  cuda_host::Machine& machine = cuda_host::TheMachine();
  const uintptr_t at = reinterpret_cast<uintptr_t>(shared) -
                       reinterpret_cast<uintptr_t>(tdreduce::gpu::shared_memory);
  if ((bytes != 4 && bytes != 8 && bytes != 16) ||
      (at | reinterpret_cast<uintptr_t>(global)) % bytes != 0) {
    machine.Violate(cudaErrorMisalignedAddress, "a vector load is misaligned");
  } else if (at >= cuda_host::shared_bytes || at + bytes > cuda_host::shared_bytes ||
             !machine.ArrayOf(cuda_host::AddressOf(global), bytes)) {
    machine.Violate(cudaErrorIllegalAddress, "a vector load is out of bounds");
  } else {
    running->copies.push_back({shared, global, bytes});
  }
}

void __pipeline_commit() {
  const Watch unwatched(false);
  size_t fresh = running->copies.size();
  for (const size_t committed : running->commits) fresh -= committed;
  running->commits.push_back(fresh);
}

void __pipeline_wait_prior(size_t batches_left) {
  const Watch unwatched(false);
  auto& copies = running->copies;
  auto& commits = running->commits;
  for (; commits.size() > batches_left; commits.erase(commits.begin())) {
    const auto end = copies.begin() + static_cast<ptrdiff_t>(commits.front());
    std::for_each(copies.begin(), end,
                  [](const auto& copy) { std::memcpy(copy.to, copy.from, copy.bytes); });
    copies.erase(copies.begin(), end);
  }
}
// NOLINTEND(bugprone-reserved-identifier)
