// Loads memory and does next to nothing with it: the limit for any reduction.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/runtime/workers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/bench/read_memory.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tdreduce::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Reads every whole KiB, as sixteen streams or in order with prefetching. Either can take a fifth
// less time than the other, depending on the machine.
uint64_t Read(const uint64_t* words, int64_t count, bool in_streams) {
  const hn::ScalableTag<uint64_t> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  auto even = hn::Zero(tag);
  auto odd = hn::Zero(tag);
  constexpr int64_t kStreams = 16;
  const int64_t length = count / kStreams / kLanes * kLanes;
  if (in_streams) {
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

// Gives the exclusive or of the words. The first call fixes the number of threads.
extern "C" uint64_t ReadMemory(const uint64_t* words, int64_t count, bool in_streams, int threads) {
  constexpr int64_t kWordsPerTask = 1 << 15;
  static cpu::Workers workers(threads);
  std::atomic<uint64_t> result = 0;
  workers.Run(CeilDiv(count, kWordsPerTask), INT64_MAX, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kWordsPerTask; first < end * kWordsPerTask;
         first += kWordsPerTask) {
      result ^= HWY_DYNAMIC_DISPATCH(Read)(words + first, std::min(kWordsPerTask, count - first),
                                           in_streams);
    }
  });
  return result;
}

}  // namespace tdreduce::bench
#endif
