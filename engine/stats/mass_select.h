#pragma once

#include <cstdint>
#include <span>

#include "engine/stats/keys.h"

namespace tdreduce {

struct MassedKey {
  int64_t key;
  uint64_t mass;
};

// Sets found[i] to the key of rank ranks[i] - first_rank, where a key has as many ranks as it has
// mass. The ranks increase. There is at least one sample, and they are left in any order.
void SelectByMass(std::span<MassedKey> samples, std::span<const Mass> ranks, Mass first_rank,
                  int64_t* found);
// The same for keys of mass 1.
void SelectByMass(std::span<int64_t> samples, std::span<const Mass> ranks, Mass first_rank,
                  int64_t* found);

}  // namespace tdreduce
