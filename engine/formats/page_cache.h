#pragma once

#include <cstdint>

#include "engine/formats/file_system.h"
#include "engine/support/thread_pool.h"

namespace tdreduce::formats {

// Whether all of the range came from the page cache, which not every file system can tell. It never
// waits for storage. The threads share a long range.
bool ReadIfCached(const Descriptor& file, int64_t offset, int64_t count, char* out,
                  ThreadPool& threads);

}  // namespace tdreduce::formats
