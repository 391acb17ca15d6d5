#pragma once

#include <cstddef>
#include <span>

#include "engine/cpu/load/blocks.h"
#include "engine/stats/product.h"

namespace tdreduce::cpu {

// ScanBlock's fast way with float products, which need no exponents while they stay normal numbers.
// It returns false, with the states as they were, if one does not or an element is left out.
bool ScanProducts(const Block& block, std::span<const std::byte> destination,
                  Product::State* states, double* results);

}  // namespace tdreduce::cpu
