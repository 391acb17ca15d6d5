#include "engine/cpu/shortcuts/running_product.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "engine/cpu/shortcuts/switch.h"
#include "engine/cpu/simd/lookahead.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {

bool ScanProducts(const Block& block, std::span<const std::byte> destination,
                  Product::State* states, double* results) {
  const Tile tile = block.tile;
  if (!ShortcutsEnabled() || tile.weights != nullptr) return false;
  constexpr int64_t kLine = Prefetcher::kLine / sizeof(double);
  Lookahead lookahead(tile, destination, tile.rows * CeilDiv(tile.width, kLine));
  const int64_t cells = block.cells.size();
  double products[kMaxColumns];
  for (int64_t i = 0; i < cells; ++i) {
    if (states[i].exponent != 0 || !IsNormal(states[i].product)) return false;
    products[i] = states[i].product;
  }
  bool underflowed = false;
  const auto advance = [&](double& product, double x) {
    product *= x;
    underflowed |= std::fabs(product) < DBL_MIN;
    return product;
  };
  for (int64_t row = 0; row < tile.rows; ++row, results += tile.width) {
    const double* values = static_cast<const double*>(tile.values) + row * tile.stride;
    double product = block.row_per_cell ? products[row] : 1;
    for (int64_t first = 0; first < tile.width; first += kLine) {
      lookahead.Step();
      const int64_t end = std::min(tile.width, first + kLine);
      if (block.row_per_cell) {
        for (int64_t i = first; i < end; ++i) results[i] = advance(product, values[i]);
      } else {
        for (int64_t i = first; i < end; ++i) results[i] = advance(products[i], values[i]);
      }
      if (underflowed) return false;
    }
    if (block.row_per_cell) products[row] = product;
  }
  if (!std::all_of(products, products + cells, IsFinite)) return false;
  for (int64_t i = 0; i < cells; ++i) states[i] = Product::FromLoop(products[i], 0);
  return true;
}

}  // namespace tdreduce::cpu
