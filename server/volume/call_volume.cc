#include "server/volume/call_volume.h"

#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "engine/formats/page_cache.h"
#include "engine/support/status.h"

namespace tdreduce::server {
namespace {

using formats::Descriptor;
using formats::FileKind;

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
    // Unless all of it is cached, storage gets one read for the whole range, since object stores
    // are fast only when read in order.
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
    return formats::ReadIfCached(file, offset, count, out, volume_.copiers);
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
