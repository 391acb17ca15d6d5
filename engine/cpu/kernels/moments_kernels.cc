#include "engine/cpu/kernels/kernel.h"
#include "engine/stats/moments.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/kernels/moments_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/drivers-inl.h"
#include "engine/cpu/kernels/shifted_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

Kernel ChooseMomentsKernel(const Statistic&, TileFormat format) {
  return RealKernelOf<ShiftedSums>(format);
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseMomentsKernel);
Kernel MomentsKernel(const Statistic& statistic, TileFormat format) {
  return HWY_DYNAMIC_DISPATCH(ChooseMomentsKernel)(statistic, format);
}

}  // namespace tdreduce::cpu
#endif
