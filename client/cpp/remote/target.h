#pragma once

#include "absl/strings/string_view.h"

namespace tdreduce {
inline namespace sdk {

// Whether every connection to this gRPC target stays on this machine. No name is looked up, so
// `localhost` is the only one that counts.
bool IsLocalTarget(absl::string_view target);

}  // namespace sdk
}  // namespace tdreduce
