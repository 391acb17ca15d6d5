#pragma once

#include <cstdint>

namespace tdreduce::bench {

// From first to last with prefetching, or as sixteen streams at once. Either can take a fifth less
// time than the other, depending on the machine.
enum class ReadOrder : uint8_t { kLinear, kStreams };

// Loads every whole KiB and does next to nothing with them: the limit for any reduction.
// Returns the exclusive or of their 64-bit words.
uint64_t ReadMemory(const uint64_t* words, int64_t count, ReadOrder order);

}  // namespace tdreduce::bench
