// Highway compiles this once per instruction set, hence the guard.
#if defined(TDREDUCE_CPU_STORE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_STORE_INL_H_
#undef TDREDUCE_CPU_STORE_INL_H_
#else
#define TDREDUCE_CPU_STORE_INL_H_
#endif

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

// The reverse of LoadAs: stores a vector as elements of its own type, or of the next narrower
// float.
template <class V, class T>
HWY_INLINE void StoreAs(V v, T* elements) {
  const hn::DFromV<V> tag;
  if constexpr (std::is_same_v<T, hn::TFromV<V>>) {
    hn::StoreU(v, tag, elements);
  } else if constexpr (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128) {
    // Highway's own plain C++ turns an infinity into the largest float.
    hn::TFromV<V> lanes[hn::MaxLanes(tag)];
    hn::StoreU(v, tag, lanes);
    for (const auto lane : lanes) *elements++ = static_cast<T>(lane);
  } else {
    const hn::Rebind<T, hn::DFromV<V>> narrow;
    hn::StoreU(hn::DemoteTo(narrow, v), narrow, elements);
  }
}

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
