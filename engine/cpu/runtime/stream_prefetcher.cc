#include "engine/cpu/runtime/stream_prefetcher.h"

namespace tdreduce::cpu {

bool StreamPrefetcher::SuitsThisProcessor() {
#ifdef __x86_64__
  // GCC 12 has no name for Zen 5, which is AMD's first processor with this extension.
  return !(__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect"));
#else
  return true;
#endif
}

}  // namespace tdreduce::cpu
