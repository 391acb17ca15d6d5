#include "engine/cuda/steps/packed_views.h"

#include <algorithm>

#include "engine/cuda/rounds.h"

namespace tdreduce::gpu {

PackedViews::PackedViews(const Program& program) {
  const auto add_inputs = [&](const Stage& stage) {
    for (const InputBuffer& input : stage.inputs) {
      Add(kGather, {input.resident, input.dtype, input.elements});
    }
  };
  std::ranges::for_each(program.earlier, add_inputs);
  add_inputs(program);
  for (const OutputBuffer& output : program.outputs) {
    Add(kScatter, {output.resident, output.dtype, output.elements});
  }
}

void PackedViews::Add(Direction direction, const Copy& copy) {
  if (copy.view == nullptr || copy.view->is_dense()) return;
  if (!offsets_.try_emplace(copy.view, bytes_).second) return;
  copies_[direction].push_back(copy);
  bytes_ += RoundUp(copy.elements * SizeOf(copy.dtype), kDeviceAlignment);
}

std::byte* PackedViews::AddressOf(const DeviceView& view, DType dtype, std::byte* block) const {
  return view.is_dense() ? view.data + view.first * SizeOf(dtype) : block + offsets_.at(&view);
}

}  // namespace tdreduce::gpu
