#include "engine/formats/page_cache.h"

#include <sys/uio.h>

#include <algorithm>
#include <atomic>

namespace tdreduce::formats {

bool ReadIfCached(const Descriptor& file, int64_t offset, int64_t count, char* out,
                  ThreadPool& threads) {
  // Copying this much takes some tens of microseconds, which is what waking a thread costs.
  constexpr int64_t kMinBytesPerThread = 256 << 10;
  const int64_t parts = std::clamp<int64_t>(count / kMinBytesPerThread, 1, threads.threads());
  std::atomic<bool> is_cached = true;
  const auto read_parts = [&](int64_t first, int64_t last) {
    const int64_t begin = count * first / parts;
    const int64_t size = count * last / parts - begin;
    const iovec range{out + begin, static_cast<size_t>(size)};
    if (preadv2(file.get(), &range, 1, offset + begin, RWF_NOWAIT) != size) is_cached = false;
  };
  (parts > 1 ? threads : ThreadPool::Serial()).Run(parts, count, read_parts);
  return is_cached;
}

}  // namespace tdreduce::formats
