#include "engine/core/tiling/carries.h"

#include <cstring>

#include "engine/stats/families.h"

namespace tdreduce::core {

graph::ArrayId Carries::AddPart(graph::ArrayId scan, int64_t all_cells, const Window& cells,
                                ScanStep part, DType dtype, Batch& batch) {
  const int64_t state_bytes = StateBytes(part.statistic.family);
  const int64_t words = cells.elements() * state_bytes / int64_t{sizeof(int64_t)};
  const auto carry_to = [&](int64_t end) {
    return std::make_shared<Carry>(Carry{tile_, end, {DType::kInt64, words}});
  };
  bytes_[scan] = all_cells * state_bytes;

  if (part.first > 0) {
    const auto last = unfinished_.extract({scan, cells});
    const bool follows = last && last.mapped()->end == part.first && last.mapped()->tile < tile_;
    if (!follows && !batch.is_probe()) return graph::kNoArray;
    const std::shared_ptr<Carry> carry = follows ? last.mapped() : carry_to(part.first);
    part.carry = batch.AddLoad(carry->buffer, Window::Whole(words));
    batch.Deliver([carry](const Batch::Outputs&) { return absl::OkStatus(); });  // Keeps it alive.
  }
  if (const int64_t end = part.first + part.length; end < part.whole_length) {
    ScanStep next = part;
    next.writes_carry = true;
    const int32_t output =
        batch.Want(batch.flow().AddStep(std::move(next), DType::kInt64, words), DType::kInt64);
    const std::shared_ptr<Carry> carry = carry_to(end);
    if (!batch.is_probe()) unfinished_[{scan, cells}] = carry;
    batch.Deliver([carry, output](const Batch::Outputs& outputs) {
      carry->words.resize(carry->buffer.elements);
      std::memcpy(carry->words.data(), outputs[output], carry->buffer.bytes());
      carry->buffer.data = reinterpret_cast<const std::byte*>(carry->words.data());
      return absl::OkStatus();
    });
    batch.Close();
  }
  const int64_t elements = cells.elements() * part.length;
  return batch.flow().AddStep(std::move(part), dtype, elements);
}

int64_t Carries::bytes() const {
  int64_t total = 0;
  for (const auto& [scan, bytes] : bytes_) total += bytes;
  return total;
}

}  // namespace tdreduce::core
