#pragma once

#include <limits>

namespace tdreduce {

// The number, or for any NaN the same one. JSON keeps neither the sign nor the payload of a NaN, so
// a partial's checksum must not depend on them.
constexpr double Canonical(double x) {
  return x == x ? x : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace tdreduce
