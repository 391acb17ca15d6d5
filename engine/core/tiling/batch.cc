#include "engine/core/tiling/batch.h"

#include "engine/core/resident.h"
#include "engine/graph/schedule/schedule.h"
#include "engine/support/status.h"

namespace tdreduce::core {

graph::ArrayId Batch::AddLoad(const Buffer& buffer, const Window& window, bool has_gaps) {
  const auto [known, is_new] = loaded_.try_emplace({&buffer, window, has_gaps}, flow_.size());
  if (!is_new) return known->second;
  const int64_t count = window.elements();
  const graph::ArrayId array =
      flow_.AddGiven({.dtype = buffer.dtype,
                      .elements = has_gaps ? window.At(count - 1) + 1 - window.offset() : count});
  if (count > 0) loads_.push_back({&buffer, window, array, has_gaps});
  if (count > 0 && buffer.resident != nullptr) flow_.Bind(array, ViewOf(buffer, window));
  return array;
}

void Batch::Store(int32_t output, const Buffer& buffer, const Window& window) {
  if (window.elements() > 0) stores_.emplace_back(output, &ViewOf(buffer, window));
}

const DeviceView& Batch::ViewOf(const Buffer& buffer, const Window& window) {
  DeviceView& view = views_.emplace_front(*buffer.resident);
  view.first = window.offset();
  if (!window.contiguous()) view.places = window.runs();
  return view;
}

int32_t Batch::AddRouting(Routing routing) {
  std::vector<int64_t> key = {routing.index, routing.sorted ? 1 : 0, routing.segments,
                              routing.segments_per_index};
  for (const Routing::Axis& axis : routing.axes) {
    key.insert(key.end(), {axis.size, axis.index_stride, axis.row_stride, axis.segment_stride});
  }
  const auto [known, is_new] = routings_.try_emplace(std::move(key));
  if (is_new) known->second = flow_.AddRouting(std::move(routing));
  return known->second;
}

int32_t Batch::Want(graph::ArrayId array, DType dtype) {
  wanted_.push_back({array, dtype});
  return static_cast<int32_t>(wanted_.size() - 1);
}

absl::StatusOr<Program> Batch::MakeProgram() const {
  const Reserve reserved_with_the_batch;
  graph::Meter meter(flow_, reserved_with_the_batch);
  TDREDUCE_ASSIGN_OR_RETURN(Program program, graph::Schedule(flow_, wanted_, meter));
  for (const Load& load : loads_) program.input_bytes += load.bytes();
  for (const auto& [output, view] : stores_) program.outputs[output].resident = view;
  if (!stores_.empty()) ShrinkOutputBlock(program);
  return program;
}

absl::Status Batch::Finish(const Outputs& outputs) const {
  for (const Delivery& delivery : deliveries_) TDREDUCE_RETURN_IF_ERROR(delivery(outputs));
  return absl::OkStatus();
}

}  // namespace tdreduce::core
