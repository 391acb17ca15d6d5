#include "engine/formats/binary/zip_source.h"

#include <algorithm>
#include <cerrno>

#include "engine/support/status.h"

namespace tdreduce::formats {
namespace {

struct ZipSource {
  int64_t Run(void* data, uint64_t length, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return out != nullptr ? ZIP_SOURCE_SUPPORTS_WRITABLE : ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT: {
        auto* const stat = static_cast<zip_stat_t*>(data);
        stat->size = bytes->size();
        stat->valid |= ZIP_STAT_SIZE;
        return sizeof(*stat);
      }
      case ZIP_SOURCE_OPEN:
        return position = 0;
      case ZIP_SOURCE_READ:
        return Read(static_cast<char*>(data), std::min<uint64_t>(length, bytes->size() - position));
      case ZIP_SOURCE_SEEK: {
        const int64_t to =
            zip_source_seek_compute_offset(position, bytes->size(), data, length, &error);
        if (to >= 0) position = to;
        return std::min<int64_t>(to, 0);
      }
      case ZIP_SOURCE_TELL:
        return position;
      case ZIP_SOURCE_WRITE:
        out->write(static_cast<const char*>(data), length);
        return Written(length);
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto& seek = *static_cast<const zip_source_args_seek_t*>(data);
        out->seekp(seek.offset, seek.whence == SEEK_SET   ? std::ios::beg
                                : seek.whence == SEEK_CUR ? std::ios::cur
                                                          : std::ios::end);
        return Written(0);
      }
      case ZIP_SOURCE_TELL_WRITE:
        return Written(out->tellp());
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error, data, length);
      default:
        return 0;
    }
  }

  int64_t Read(char* data, int64_t count) {
    if (!bytes->Read(position, count, data).ok()) {
      zip_error_set(&error, ZIP_ER_READ, EIO);
      return -1;
    }
    position += count;
    return count;
  }

  int64_t Written(int64_t result) {
    if (out->good()) return result;
    zip_error_set(&error, ZIP_ER_WRITE, errno);
    return -1;
  }

  std::shared_ptr<Bytes> bytes;
  std::ostream* out = nullptr;
  int64_t position = 0;
  zip_error_t error{};
};

zip_int64_t RunCommand(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
  auto* const source = static_cast<ZipSource*>(state);
  if (command != ZIP_SOURCE_FREE) return source->Run(data, length, command);
  delete source;
  return 0;
}

}  // namespace

zip_source_t* NewZipSource(std::shared_ptr<Bytes> bytes, std::ostream* out) {
  auto* const state = new ZipSource{std::move(bytes), out};
  zip_source_t* const source = zip_source_function_create(RunCommand, state, nullptr);
  if (source == nullptr) delete state;
  return source;
}

absl::StatusOr<Zip> OpenZip(zip_source_t* created, int flags) {
  const std::unique_ptr<zip_source_t, ZipRelease> source(created);
  zip_error_t error;
  zip_error_init(&error);
  Zip archive(zip_open_from_source(source.get(), flags, &error));
  const std::string problem = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive == nullptr) return Invalid("is truncated, or not a zip archive: ", problem);
  zip_source_keep(source.get());  // The archive has taken one reference.
  return archive;
}

}  // namespace tdreduce::formats
