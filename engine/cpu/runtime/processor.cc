#include "engine/cpu/runtime/processor.h"

namespace tdreduce::cpu {

bool PrefersReadingInOrder() {
#ifdef __x86_64__
  // GCC 12 has no name for Zen 5, which is AMD's first processor with this extension.
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect");
#else
  return false;
#endif
}

}  // namespace tdreduce::cpu
