#pragma once

#include "absl/time/time.h"

namespace tdreduce {
inline namespace sdk {

// When a call of the SDK must end, however many RPCs and attempts it takes.
struct Deadline {
  absl::Duration timeout;
  absl::Time time;
};

}  // namespace sdk
}  // namespace tdreduce
