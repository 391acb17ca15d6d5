// Checks each load and store of a kernel. GCC's -fsanitize=kernel-address makes the code call the
// functions at the end of this file, and needs no runtime library.
#include <link.h>

#include <algorithm>
#include <array>
#include <utility>

#include "tests/cuda_host/harness/machine.h"

namespace cuda_host {
namespace {

// Other threads run host code meanwhile, which can share inline functions with the kernels.
thread_local bool watching = false;

Range thread_stack;
Range block_memory;
// The arrays that were used last, which spare most accesses a search.
std::array<Range, 8> recent;
size_t oldest_recent = 0;

// The loaded file that holds the kernels, and so their constants and threadIdx.
Range FindImage() {
  Range image;
  const auto visit = [](dl_phdr_info* file, size_t, void* found) {
    uintptr_t begin = UINTPTR_MAX;
    uintptr_t end = 0;
    for (int i = 0; i < file->dlpi_phnum; ++i) {
      const auto& segment = file->dlpi_phdr[i];
      if (segment.p_type != PT_LOAD) continue;
      begin = std::min<uintptr_t>(begin, file->dlpi_addr + segment.p_vaddr);
      end = std::max<uintptr_t>(end, file->dlpi_addr + segment.p_vaddr + segment.p_memsz);
    }
    const Range range = {begin, end - begin};
    if (range.Holds(AddressOf(&threadIdx), 1)) *static_cast<Range*>(found) = range;
    return 0;
  };
  dl_iterate_phdr(visit, &image);
  return image;
}

const Range kImage = FindImage();

[[gnu::noinline]] void CheckSlowly(uintptr_t address, size_t bytes) {
  const Watch unwatched(false);
  Machine& machine = TheMachine();
  if (const std::optional<Range> array = machine.ArrayOf(address, bytes)) {
    recent[oldest_recent++ % recent.size()] = *array;
    return;
  }
  const auto* data = reinterpret_cast<const void*>(address);  // NOLINT(performance-no-int-to-ptr)
  machine.Violate(cudaErrorIllegalAddress, machine.SpaceOf(data, 1) == Space::kDevice
                                               ? "a kernel went outside its arrays in device memory"
                                               : "a kernel used an address outside device memory");
}

[[maybe_unused, gnu::always_inline]] inline void Check(uintptr_t address, size_t bytes) {
  if (!watching || thread_stack.Holds(address, bytes) || block_memory.Holds(address, bytes)) return;
  if (kImage.Holds(address, bytes)) {
    if (address - block_memory.begin >= kMaxSharedBytes) return;
    const Watch unwatched(false);
    TheMachine().Violate(cudaErrorIllegalAddress, "a kernel went outside its shared memory");
    return;
  }
  for (const Range& array : recent) {
    if (array.Holds(address, bytes)) return;
  }
  CheckSlowly(address, bytes);
}

}  // namespace

Watch::Watch(bool on) : was_(std::exchange(watching, on)) {}

Watch::~Watch() { watching = was_; }

void WatchGrid(Range shared_memory) {
  block_memory = shared_memory;
  recent = {};
}

void WatchThread(Range stack) { thread_stack = stack; }

}  // namespace cuda_host

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define CUDA_HOST_DEFINE_CHECKS(size, bytes, ...)                                  \
  void __asan_load##size##_noabort(uintptr_t address __VA_OPT__(, __VA_ARGS__)) {  \
    cuda_host::Check(address, bytes);                                              \
  }                                                                                \
  void __asan_store##size##_noabort(uintptr_t address __VA_OPT__(, __VA_ARGS__)) { \
    cuda_host::Check(address, bytes);                                              \
  }

#ifdef CUDA_HOST_CHECKS_ACCESSES
extern "C" {
CUDA_HOST_DEFINE_CHECKS(1, 1)
CUDA_HOST_DEFINE_CHECKS(2, 2)
CUDA_HOST_DEFINE_CHECKS(4, 4)
CUDA_HOST_DEFINE_CHECKS(8, 8)
CUDA_HOST_DEFINE_CHECKS(16, 16)
CUDA_HOST_DEFINE_CHECKS(N, bytes, size_t bytes)
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char* /*file*/) {}
void __asan_after_dynamic_init() {}
}
#endif
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
