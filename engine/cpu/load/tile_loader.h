#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "engine/cpu/load/filter.h"
#include "engine/cpu/map/interpreter.h"
#include "engine/cpu/simd/tile.h"
#include "engine/cpu/simd/window.h"
#include "engine/plan/program.h"

namespace tdreduce::cpu {

// The format in which a statistic reads an input of `dtype`.
TileFormat FormatFor(const Statistic& statistic, DType dtype, const Filter& filter);

// Presents one window as tiles, converting at most once for each format that is asked for.
class TileLoader {
 public:
  // An input that is a formula needs an interpreter that has opened it.
  void Open(const InputBuffer& input, const Filter& filter, const Window& window,
            Interpreter* interpreter = nullptr);

  // Valid until the next Open.
  Tile Load(const Statistic& statistic, TileFormat format);

 private:
  struct Plane {
    alignas(64) std::byte bytes[(kTileElements + kMaxLanes) * 8];
    bool ready = false;
  };

  bool in_place() const { return interpreter_ == nullptr && !window_.gathered(); }
  // The window's elements in the input's own dtype, and the elements between their rows.
  std::pair<const std::byte*, int64_t> Raw();
  void LoadValues(TileType type, Tile& tile);
  const void* LoadWeights(TileType type, bool skip_nan, const Tile& tile);
  const double* LoadResiduals();

  const InputBuffer* input_ = nullptr;
  Interpreter* interpreter_ = nullptr;
  Filter filter_;
  Window window_;
  Plane raw_;  // Unless the elements are read in place.
  Plane residuals_;
  std::array<Plane, 3> values_;   // By TileType.
  std::array<Plane, 6> weights_;  // By TileType, with and without NaN.
};

}  // namespace tdreduce::cpu
