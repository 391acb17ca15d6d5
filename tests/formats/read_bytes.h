#pragma once

#include <cstdint>
#include <string_view>

#include "engine/formats/formats.h"
#include "engine/support/status.h"

// The readers on a file in memory, for the tests of damaged files and for the fuzzer.
namespace tdreduce::formats {

struct Contents {
  Value value;
  Owners owners;
};

enum class Detail : uint8_t { kLayout, kElements };

// So that an index names no file of this machine.
class NoFiles final : public FileSystem {
 public:
  absl::StatusOr<FileKind> KindOf(const std::string& /*path*/) const override { return Refusal(); }
  absl::StatusOr<Descriptor> Open(const std::string& /*path*/,
                                  FileKind /*expected*/) const override {
    return Refusal();
  }

 private:
  static absl::Status Refusal() { return Invalid("there are no files"); }
};

inline bool Everything(const KeyPath& /*path*/) { return true; }

inline absl::StatusOr<LazyValue> OpenBytes(const Format& format, const std::shared_ptr<Bytes>& file,
                                           const KeyFilter& wanted,
                                           Orient orient = Orient::kDetect) {
  FileSet files(std::make_shared<NoFiles>());
  Findings findings;
  return Open(format, file, {files, findings, "", wanted, {orient}});
}

// With kElements every tensor is read, and otherwise only the headers are.
inline absl::StatusOr<Contents> Read(const Format& format, std::string_view bytes,
                                     const KeyFilter& wanted, Detail detail = Detail::kElements,
                                     Orient orient = Orient::kDetect) {
  TDREDUCE_ASSIGN_OR_RETURN(const LazyValue lazy,
                            OpenBytes(format, BytesAt(bytes), wanted, orient));
  Contents contents{lazy.layout, {lazy.readers.begin(), lazy.readers.end()}};
  if (detail == Detail::kElements) {
    TDREDUCE_ASSIGN_OR_RETURN(contents.value, Load(lazy, contents.owners));
  }
  return contents;
}

}  // namespace tdreduce::formats
