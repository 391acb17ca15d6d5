#pragma once

#include <google/protobuf/descriptor.h>

#include <cstdint>
#include <limits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/codec/slice_reader.h"

// The one pass over a serialized message that both decoding and encoding rest on. It goes by
// descriptors, so new messages and fields need nothing here.
namespace tdreduce::codec {

// Protobuf's own limit.
inline constexpr int64_t kMaxWireBytes = std::numeric_limits<int32_t>::max();

// What a message may hold. The defaults accept anything that our messages can express.
struct WireRules {
  static constexpr int64_t kAny = std::numeric_limits<int64_t>::max();

  int64_t max_entries = kAny;  // For each outermost Value.
  int64_t max_reductions = kAny;
  int64_t max_nodes = kAny;       // And as many inputs.
  int64_t max_quantiles = kAny;   // For each reduction.
  int64_t max_text_bytes = kAny;  // For each string.
  // For replies, which a newer server may have added to: unknown fields and enum values pass.
  bool allow_unknown = false;
};

// A length-delimited field that changes when payloads and tickets are swapped: a payload, which is
// a `Tensor.data` or a `Boxes.data`, or a message around one.
struct Patch {
  int32_t prefix = 0;  // Where its length prefix begins.
  int32_t body = 0;    // Where its contents begin.
  int32_t size = 0;
  int32_t new_size = 0;
  bool is_payload = false;
};

struct Outline {
  std::vector<Patch> patches;  // In order of position.
  int64_t new_size = 0;        // Of the whole message, once patched.
  // A generous estimate of the memory taken by the parsed message and by what is converted from it,
  // payloads aside.
  int64_t parsed_bytes = 0;
};

// Given where a payload lies, returns the size of what will replace it.
using PayloadResizer = absl::FunctionRef<int64_t(int32_t body, int32_t size)>;

// Checks that the bytes are a message of this type within the rules, without reading its payloads.
// It is stricter than Protobuf in one way: a singular field or oneof may be given only once.
absl::StatusOr<Outline> Walk(Slices slices, const google::protobuf::Descriptor& type,
                             const WireRules& rules, PayloadResizer resize);

}  // namespace tdreduce::codec
