#include "server/admission/resident_memory.h"

#include <malloc.h>
#include <unistd.h>

#include <fstream>

namespace tdreduce::server {
namespace {

// Long enough that a client which calls in a loop finds its pages still mapped.
constexpr std::chrono::seconds kPeriod(2);
// Code and threads' scratch become resident as they are first used.
constexpr int64_t kWarmUpBytes = 16 << 20;

}  // namespace

int64_t ResidentBytes() {
  int64_t virtual_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

void ResidentMemory::MakeRoom(int64_t bytes) const {
  if (ResidentBytes() - bytes_at_start_ + bytes > total_bytes_) malloc_trim(0);
}

void ResidentMemory::Tick() {
  MakeRoom(0);
  const auto now = std::chrono::steady_clock::now();
  if (now - period_start_ < kPeriod) return;
  period_start_ = now;
  // Messages and the pool's idle blocks take about as much again.
  const int64_t needed = budget_.TakeAdmittedPeak();
  if (needed > 0 && ResidentBytes() - bytes_at_start_ <= 2 * needed + kWarmUpBytes) return;
  pool_.Trim();
  scheduler_.Trim();
  malloc_trim(0);
}

}  // namespace tdreduce::server
