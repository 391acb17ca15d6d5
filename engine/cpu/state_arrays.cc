#include "engine/cpu/state_arrays.h"

#include <memory>

#include "engine/cpu/tile.h"
#include "engine/stats/families.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

// Apart from Finalize, so that there is one loop per family and one per dtype, not one per pair.
template <class From>
[[gnu::noinline]] void StoreAll(const From* values, int64_t count, DType dtype, std::byte* output) {
  VisitDType(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) reinterpret_cast<T*>(output)[i] = Narrow<T>(values[i]);
  });
}

}  // namespace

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
    for (int64_t i = 0; i < count; ++i) values[i] = FinalizeOrFill<F>(state[i], statistic, finish);
    if (count > 0) StoreAll(values, count, dtype, output);
  });
}

}  // namespace tdreduce::cpu
