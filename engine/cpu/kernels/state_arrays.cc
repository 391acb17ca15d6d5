#include "engine/cpu/kernels/state_arrays.h"

#include <cstring>
#include <memory>
#include <type_traits>

#include "engine/cpu/simd/convert.h"
#include "engine/cpu/simd/tile.h"
#include "engine/stats/families.h"

namespace tdreduce::cpu {

void ClearStates(const Statistic& statistic, std::byte* states, int64_t count) {
  VisitFamily(statistic.family, [&]<class F>(F) {
    std::uninitialized_value_construct_n(reinterpret_cast<typename F::State*>(states), count);
  });
}

void MergeStates(const Statistic& statistic, std::byte* states, const std::byte* later,
                 int64_t count) {
  VisitFamily(statistic.family, [&]<class F>(F) {
    auto* a = reinterpret_cast<typename F::State*>(states);
    const auto* b = reinterpret_cast<const typename F::State*>(later);
    for (int64_t i = 0; i < count; ++i) a[i] = F::Merge(a[i], b[i], statistic);
  });
}

void FinalizeStates(const Statistic& statistic, const Finish& finish, const std::byte* states,
                    int64_t count, DType dtype, std::byte* output) {
  VisitFamily(statistic.family, [&]<class F>(F) {
    const auto* state = reinterpret_cast<const typename F::State*>(states);
    typename F::Result values[kMaxColumns];
    if (finish.kind == Finish::kWord) {  // WordOf suits a GPU: it reads every word to pick one.
      const std::byte* const words = states + finish.word * sizeof(*values);
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(values + i, words + i * sizeof(*state), sizeof(*values));
      }
    } else {
      for (int64_t i = 0; i < count; ++i) {
        values[i] = FinalizeOrFill<F>(state[i], statistic, finish);
      }
    }
    constexpr bool kIntegers = std::is_integral_v<typename F::Result>;
    if (count > 0)
      NarrowerFor(kIntegers ? TileType::kInt64 : TileType::kDouble, dtype)(values, count, output);
  });
}

}  // namespace tdreduce::cpu
