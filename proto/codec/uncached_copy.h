#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace tdreduce::codec {

// memcpy for one piece of a block that is too large for any cache. It uses streaming stores, which
// do not first read the lines that they overwrite. memcpy uses them only if a single call is large.
inline void CopyUncached(std::string_view bytes, std::byte* to) {
  size_t done = 0;
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  done = std::min(bytes.size(), -reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, bytes.data(), done);
  for (; done + kLine <= bytes.size(); done += kLine) {
    __builtin_prefetch(bytes.data() + done + 4096, /*rw=*/0, /*locality=*/2);
    const auto* const source = reinterpret_cast<const __m128i*>(bytes.data() + done);
    auto* const line = reinterpret_cast<__m128i*>(to + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(line + i, _mm_loadu_si128(source + i));
  }
  _mm_sfence();  // Or other threads might not see these stores.
#endif
  std::memcpy(to + done, bytes.data() + done, bytes.size() - done);
}

}  // namespace tdreduce::codec
