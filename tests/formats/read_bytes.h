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

inline bool Everything(const KeyPath& /*path*/) { return true; }

// With kElements every tensor is read, and otherwise only the headers are.
inline absl::StatusOr<Contents> Read(const Format& format, std::string_view bytes,
                                     const KeyFilter& wanted, Detail detail = Detail::kElements,
                                     Orient orient = Orient::kDetect) {
  RowLabels labels;
  TDREDUCE_ASSIGN_OR_RETURN(const LazyValue lazy,
                            Open(format, BytesAt(bytes), {wanted, {orient}, labels}));
  Contents contents{lazy.layout, {lazy.readers.begin(), lazy.readers.end()}};
  if (detail == Detail::kElements) {
    TDREDUCE_ASSIGN_OR_RETURN(contents.value, Load(lazy, contents.owners));
  }
  return contents;
}

}  // namespace tdreduce::formats
