#pragma once

#include <cstdint>

namespace tdreduce::bench {

// Loads every whole KiB and does next to nothing with them: the limit for any reduction.
// Returns the exclusive or of their 64-bit words.
uint64_t ReadMemory(const uint64_t* words, int64_t count);

}  // namespace tdreduce::bench
