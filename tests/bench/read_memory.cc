#include "tests/bench/read_memory.h"

#include <algorithm>
#include <span>

#include "engine/cpu/runtime/prefetcher.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/bench/read_memory.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tdreduce::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

uint64_t Read(const uint64_t* words, int64_t count, ReadOrder order) {
  const hn::ScalableTag<uint64_t> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  auto even = hn::Zero(tag);
  auto odd = hn::Zero(tag);
  constexpr int64_t kStreams = 16;
  const int64_t length = count / kStreams / kLanes * kLanes;
  if (order == ReadOrder::kStreams) {
    for (int64_t i = 0; i < length; i += kLanes) {
      for (int64_t stream = 0; stream < kStreams; stream += 2) {
        even = hn::Xor(even, hn::LoadU(tag, words + stream * length + i));
        odd = hn::Xor(odd, hn::LoadU(tag, words + (stream + 1) * length + i));
      }
    }
  } else {
    const int64_t steps = kStreams * length / (2 * kLanes);
    cpu::Prefetcher prefetcher(std::as_bytes(std::span(words, kStreams * length)),
                               std::max<int64_t>(steps, 1), /*lead=*/8 << 10);
    for (int64_t step = 0; step < steps; ++step) {
      prefetcher.Step<2 * kLanes * sizeof(uint64_t)>();
      even = hn::Xor(even, hn::LoadU(tag, words + 2 * step * kLanes));
      odd = hn::Xor(odd, hn::LoadU(tag, words + (2 * step + 1) * kLanes));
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
uint64_t ReadMemory(const uint64_t* words, int64_t count, ReadOrder order) {
  return HWY_DYNAMIC_DISPATCH(Read)(words, count, order);
}

}  // namespace tdreduce::bench
#endif
