#pragma once

#include <cstdint>

#include "engine/support/host_device.h"

namespace tdreduce {

// The bins of a histogram. Bin i holds Edge(i) <= x < Edge(i + 1), and the last its upper edge too.
// Equal bins take no memory: their edges are computed, rounding for rounding as np.linspace does.
struct Bins {
  enum Spacing : uint8_t {
    kGiven,
    kFloat64,
    kRounded,  // Computed in float64, then rounded to float32.
    kFloat32,
    kHalved,  // Computed at half their size, since their span would overflow float64.
  };

  Spacing spacing = kFloat64;
  int32_t count = 1;
  double first = 0;  // The outer edges.
  double last = 1;
  double start = 0;  // The first edge before it is rounded.
  double step = 1;
  const double* edges = nullptr;  // For kGiven.

  // Edge i of equal bins, computed in `Arithmetic` and then rounded to `Stored`. Not for the last
  // edge, which is `last` exactly.
  template <class Arithmetic, class Stored>
  TDREDUCE_HOST_DEVICE Stored Spaced(int32_t i) const {
    return static_cast<Stored>(static_cast<Arithmetic>(i) * static_cast<Arithmetic>(step) +
                               static_cast<Arithmetic>(start));
  }

  TDREDUCE_HOST_DEVICE bool has_float32_edges() const {
    return spacing == kRounded || spacing == kFloat32;
  }

  // Edge i, from 0 to `count`. Real is float if has_float32_edges(), and otherwise double.
  template <class Real>
  TDREDUCE_HOST_DEVICE Real Edge(int32_t i) const {
    if (spacing == kGiven) return static_cast<Real>(edges[i]);
    if (i == count) return static_cast<Real>(last);
    if (spacing == kHalved) return 2 * Spaced<double, Real>(i);
    return spacing == kFloat32 ? Spaced<Real, Real>(i) : Spaced<double, Real>(i);
  }

  // The bin of x, or `count` for NaN and whatever else lies in none. x is rounded as the edges are,
  // which changes only an integer that is pooled with float32.
  TDREDUCE_HOST_DEVICE int32_t Find(double x) const {
    return has_float32_edges() ? Search(static_cast<float>(x)) : Search(x);
  }

  template <class Real>
  TDREDUCE_HOST_DEVICE int32_t Search(Real x) const {
    if (!(x >= static_cast<Real>(first) && x <= static_cast<Real>(last))) return count;
    int32_t bin = 0;
    for (int32_t left = count; left > 1; left -= left / 2) {
      if (Edge<Real>(bin + left / 2) <= x) bin += left / 2;
    }
    return bin;
  }
};

}  // namespace tdreduce
