#pragma once

#include <cstdint>
#include <string_view>

#include "engine/formats/dataset.h"
#include "engine/formats/formats.h"
#include "engine/support/status.h"
#include "tests/formats/memory_files.h"

// The readers on a file in memory, for the tests of damaged files and for the fuzzer.
namespace tdreduce::formats {

struct Contents {
  Value value;
  Owners owners;
};

enum class Detail : uint8_t { kLayout, kElements };

inline bool Everything(const KeyPath& /*path*/) { return true; }

inline absl::StatusOr<LazyValue> OpenBytes(const Format& format, const std::shared_ptr<Bytes>& file,
                                           const KeyFilter& wanted,
                                           Orient orient = Orient::kDetect) {
  FileSet files(std::make_shared<MemoryFiles>());
  Findings findings;
  return Open(format, file, {files, findings, "", wanted, {orient}});
}

// Copies every tensor, so that a sanitizer sees any overrun. Gives their size in bytes.
inline absl::StatusOr<int64_t> ReadFiles(FileMap contents, const std::vector<std::string>& paths,
                                         const DatasetOptions& options) {
  FileSet files(std::make_shared<MemoryFiles>(std::move(contents)));
  TDREDUCE_ASSIGN_OR_RETURN(const Dataset dataset, OpenDataset(files, paths, options));
  Owners owners;
  TDREDUCE_ASSIGN_OR_RETURN(const Value value, Load(dataset.value, owners));
  TDREDUCE_RETURN_IF_ERROR(files.Verify());
  std::string elements;
  ForEachLeaf(value, [&](const Tensor& tensor) { elements += BytesOf(tensor); });
  return std::ssize(elements);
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
