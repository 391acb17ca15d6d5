#pragma once

#include <cstdint>

#include "engine/formats/file_system.h"
#include "engine/support/thread_pool.h"

namespace tdreduce::formats {

// Reads the range without ever waiting for storage, and the threads share a long one. Returns
// false, with `out` incomplete, unless all of it was in the page cache and the file system can tell
// so.
bool ReadIfCached(const Descriptor& file, int64_t offset, int64_t count, char* out,
                  ThreadPool& threads);

}  // namespace tdreduce::formats
