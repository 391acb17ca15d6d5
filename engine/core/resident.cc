#include "engine/core/resident.h"

#include <algorithm>
#include <string>

#include "engine/plan/lazy_elements.h"
#include "engine/support/arithmetic.h"
#include "engine/tensor/device_view.h"

namespace tdreduce::core {

void ShrinkOutputBlock(Program& program) {
  program.output_block_bytes = 0;
  for (OutputBuffer& output : program.outputs) {
    if (output.resident != nullptr) continue;
    output.offset = program.output_block_bytes;
    program.output_block_bytes += RoundUp(output.bytes(), kOutputAlignment);
  }
}

int64_t HeldOnGpuBytes(const Program& program) {
  int64_t bytes = program.temporary_block_bytes;
  const auto add_inputs = [&](const Stage& stage) {
    for (const InputBuffer& input : stage.inputs) {
      const DeviceView* const view = ResidentView(input.lazy);
      if (input.temporary >= 0 || input.formula >= 0 || (view != nullptr && view->is_dense()))
        continue;
      bytes = std::min(bytes + input.bytes(), int64_t{1} << 60);
    }
  };
  std::ranges::for_each(program.earlier, add_inputs);
  add_inputs(program);
  return bytes;
}

bool FallsBack(const absl::Status& status, Context& context) {
  if (absl::IsUnimplemented(status)) return true;
  const FallbackReason reason =
      absl::IsUnavailable(status) ? FallbackReason::kDeviceUnhealthy : ReasonFor(status);
  if (reason == FallbackReason::kNone || context.device == Device::kCuda) return false;
  context.report.fallback_reason = reason;
  context.report.fallback_detail = std::string(status.message());
  return true;
}

}  // namespace tdreduce::core
