#include "engine/core/tiling/carries.h"

#include <utility>

#include "engine/stats/families.h"

namespace tdreduce::core {

graph::ArrayId Carries::AddPart(graph::ArrayId scan, int64_t all_cells, const Window& cells,
                                ScanStep part, DType dtype, Batch& batch) {
  constexpr int64_t kWord = sizeof(int64_t);
  const int64_t words = StateBytes(part.statistic.family) / kWord;
  const Window states = cells.Around(Window::Whole(words), words);
  Rows& rows = scans_[scan];
  rows.buffer.dtype = DType::kInt64;
  rows.buffer.elements = all_cells * words;
  const int64_t end = part.first + part.length;
  if (!batch.is_probe()) {
    const int64_t last_end = std::exchange(rows.ends[cells.offset()], end);
    if (part.first > 0 && part.first != last_end) return graph::kNoArray;
    if (end == part.whole_length) rows.ends.erase(cells.offset());
  }

  if (part.first > 0) part.carry = batch.AddLoad(rows.buffer, states);
  if (end < part.whole_length) {
    ScanStep next = part;
    next.writes_carry = true;
    const int32_t output = batch.Want(
        batch.flow().AddStep(std::move(next), DType::kInt64, states.elements()), DType::kInt64);
    batch.Deliver([&rows, states, output](const Batch::Outputs& outputs) {
      rows.words.resize(rows.buffer.elements);
      auto* const data = reinterpret_cast<std::byte*>(rows.words.data());
      states.Scatter(outputs[output], kWord, data);
      rows.buffer.data = data;
      return absl::OkStatus();
    });
    batch.Close();
  }
  const int64_t elements = cells.elements() * part.length;
  return batch.flow().AddStep(std::move(part), dtype, elements);
}

int64_t Carries::bytes() const {
  int64_t total = 0;
  for (const auto& [scan, rows] : scans_) total += rows.buffer.bytes();
  return total;
}

}  // namespace tdreduce::core
