#include "server/volume/call_volume.h"

#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "engine/support/status.h"

namespace tdreduce::server {
namespace {

using formats::Descriptor;
using formats::FileKind;

// Copying this much takes some tens of microseconds, which is what waking a thread costs.
constexpr int64_t kMinBytesPerCopier = 256 << 10;

// Whether all of the range came from the page cache. Not every file system can tell.
bool ReadIfCached(const Descriptor& file, int64_t offset, int64_t count, char* out) {
  const iovec range{out, static_cast<size_t>(count)};
  return preadv2(file.get(), &range, 1, offset, RWF_NOWAIT) == count;
}

class CallVolume final : public formats::FileSystem {
 public:
  CallVolume(Volume& volume, Call& call, Task& task) : volume_(volume), call_(call), task_(task) {}

  absl::StatusOr<FileKind> KindOf(const std::string& path) const override {
    return Await([&] { return volume_.root->KindOf(path); });
  }
  absl::StatusOr<Descriptor> Open(const std::string& path, FileKind expected) const override {
    return Await([&] { return volume_.root->Open(path, expected); });
  }
  absl::StatusOr<struct stat> Stat(const Descriptor& file) const override {
    return Await([&] { return volume_.root->Stat(file); });
  }
  absl::StatusOr<std::vector<formats::FolderEntry>> ListSome(
      const Descriptor& folder) const override {
    return Await([&] { return volume_.root->ListSome(folder); });
  }

  absl::Status Read(const Descriptor& file, int64_t offset, int64_t count,
                    char* out) const override {
    // Storage gets one read for the whole range, since object stores are fast only in order.
    if (!ReadCached(file, offset, count, out)) {
      TDREDUCE_RETURN_IF_ERROR(Await([&] { return volume_.root->Read(file, offset, count, out); }));
    }
    call_.record.read_bytes += count;
    return absl::OkStatus();
  }

 private:
  // Until the result is destroyed, time counts as reading.
  auto Timed() const {
    return absl::MakeCleanup([this, reading = Stopwatch()]() mutable {
      const double seconds = reading.Lap();
      call_.record.read_seconds += seconds;
      call_.stopwatch.Skip(seconds);
    });
  }

  bool ReadCached(const Descriptor& file, int64_t offset, int64_t count, char* out) const {
    const auto timed = Timed();
    const int64_t parts = std::min<int64_t>(count / kMinBytesPerCopier, volume_.copiers.threads());
    if (parts < 2) return ReadIfCached(file, offset, count, out);
    std::atomic<bool> is_cached = true;
    volume_.copiers.Run(parts, count, [&](int64_t first, int64_t last) {
      const int64_t begin = count * first / parts;
      const int64_t end = count * last / parts;
      if (!ReadIfCached(file, offset + begin, end - begin, out + begin)) is_cached = false;
    });
    return is_cached;
  }

  // `work` gives a Status or a StatusOr.
  template <class Work>
  auto Await(Work work) const -> decltype(work()) {
    const auto timed = Timed();
    decltype(work()) result;
    TDREDUCE_RETURN_IF_ERROR(volume_.io_threads.Run(task_, call_.cancellation, [&] {
      result = work();
      return absl::OkStatus();
    }));
    return result;
  }

  Volume& volume_;
  Call& call_;
  Task& task_;
};

}  // namespace

std::shared_ptr<const formats::FileSystem> ForCall(Volume& volume, Call& call, Task& task) {
  return std::make_shared<CallVolume>(volume, call, task);
}

}  // namespace tdreduce::server
