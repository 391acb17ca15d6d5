#pragma once

#include <memory>
#include <utility>

#include "engine/formats/file_system.h"
#include "server/admission/scheduler.h"
#include "server/handlers/call.h"
#include "server/volume/io_threads.h"

namespace tdreduce::server {

// What all calls share of the data root.
struct Volume {
  // They only wait, so there may be more than cores. Each call has work for one at a time.
  static constexpr int kIoThreads = 16;

  Volume(std::shared_ptr<const formats::FileSystem> root, cpu::Workers& copiers)
      : root(std::move(root)), copiers(copiers) {}

  const std::shared_ptr<const formats::FileSystem> root;
  // They copy from the page cache. These are the compute threads: reads and batches alternate so
  // fast that a second pool would never sleep, and would take cores from the first.
  cpu::Workers& copiers;
  IoThreads io_threads{kIoThreads};
};

// The volume for one call's task alone. What may wait for storage suspends the task, and not its
// thread. Bytes and time go into the call's record. The arguments must outlive every use.
std::shared_ptr<const formats::FileSystem> ForCall(Volume& volume, Call& call, Task& task);

}  // namespace tdreduce::server
