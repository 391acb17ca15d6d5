#include "tests/bench/read_memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/bench/read_memory.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tdreduce::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

uint64_t Read(const uint64_t* words, int64_t count) {
  const hn::ScalableTag<uint64_t> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  auto even = hn::Zero(tag);
  auto odd = hn::Zero(tag);
  // The processor prefetches each stream by itself. Sixteen take a fifth less time than one.
  constexpr int64_t kStreams = 16;
  const int64_t length = count / kStreams / kLanes * kLanes;
  for (int64_t i = 0; i < length; i += kLanes) {
    for (int64_t stream = 0; stream < kStreams; stream += 2) {
      even = hn::Xor(even, hn::LoadU(tag, words + stream * length + i));
      odd = hn::Xor(odd, hn::LoadU(tag, words + (stream + 1) * length + i));
    }
  }
  uint64_t lanes[kLanes];
  hn::StoreU(hn::Xor(even, odd), tag, lanes);
  uint64_t result = 0;
  for (const uint64_t lane : lanes) result ^= lane;
  return result;
}

}  // namespace tdreduce::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::bench {

HWY_EXPORT(Read);
uint64_t ReadMemory(const uint64_t* words, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(Read)(words, count);
}

}  // namespace tdreduce::bench
#endif
