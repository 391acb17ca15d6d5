#include "engine/graph/dataflow/dataflow.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/hash/hash.h"

namespace tdreduce::graph {
namespace {

auto FieldsOf(const Array& array) {
  return std::tie(array.dtype, array.elements, array.opcode, array.option, array.immediate,
                  array.operands, array.read);
}

}  // namespace

size_t Dataflow::Identity::operator()(ArrayId id) const {
  return absl::HashOf(FieldsOf((*flow)[id]));
}

bool Dataflow::Identity::operator()(ArrayId a, ArrayId b) const {
  return FieldsOf((*flow)[a]) == FieldsOf((*flow)[b]) && (*flow)[a].walk == (*flow)[b].walk;
}

ArrayId Dataflow::Append(Array array) {
  arrays_.push_back(std::move(array));
  return size() - 1;
}

ArrayId Dataflow::AddGiven(const InputBuffer& input) {
  return Append({Array::kGiven, input.dtype, input.elements, input.data, input.lazy, input.shape});
}

void Dataflow::FoldConstants(Array& array) const {
  std::array<uint64_t, 3> bits{};
  if (array.read != kNoArray) {
    if (!arrays_[array.read].is_constant()) return;
    bits[0] = arrays_[array.read].immediate;
  } else {
    if (array.operands[0] == kNoArray) return;
    for (int i = 0; i < OperandsOf(array.opcode); ++i) {
      if (!arrays_[array.operands[i]].is_constant()) return;
      bits[i] = arrays_[array.operands[i]].immediate;
    }
    bits[0] = Compute({.opcode = array.opcode, .dtype = array.option, .immediate = array.immediate},
                      bits[0], bits[1], bits[2]);
  }
  array = {.dtype = array.dtype, .elements = array.elements, .immediate = bits[0]};
}

ArrayId Dataflow::AddInstruction(Array array) {
  if (array.elements == 0) return AddEmpty(array.dtype);
  FoldConstants(array);
  const auto [known, is_new] = instructions_.insert(Append(std::move(array)));
  if (!is_new) arrays_.pop_back();
  return *known;
}

ArrayId Dataflow::AddStep(Step step, DType dtype, int64_t elements) {
  sources_ += std::visit([](const auto& kind) { return std::ssize(SourcesOf(kind)); }, step);
  steps_.push_back(std::move(step));
  return Append({.kind = Array::kStep,
                 .dtype = dtype,
                 .elements = elements,
                 .step = static_cast<int32_t>(steps_.size() - 1)});
}

int32_t Dataflow::AddRouting(Routing routing) {
  routings_.push_back(std::move(routing));
  return static_cast<int32_t>(routings_.size() - 1);
}

void Dataflow::ForEachRead(ArrayId id, absl::FunctionRef<void(ArrayId, bool)> visit) const {
  const Array& array = arrays_[id];
  if (array.kind == Array::kStep) {
    std::visit([&](const auto& kind) { ForEachInput(kind, visit); }, step(id));
    const auto* segments = std::get_if<SegmentStep>(&step(id));
    if (segments != nullptr) visit(routing(segments->routing).index, false);
    return;
  }
  for (const ArrayId operand : array.operands) {
    if (operand != kNoArray) visit(operand, true);
  }
  if (array.read != kNoArray) visit(array.read, false);
}

int64_t Dataflow::bytes() const {
  constexpr size_t kBytesBesideArray = 96;  // Its walk, its slot in the set, and passes' notes.
  return static_cast<int64_t>(arrays_.size() * (sizeof(Array) + kBytesBesideArray) +
                              steps_.size() * sizeof(Step) + sources_ * sizeof(StepSource) +
                              routings_.size() * sizeof(Routing));
}

}  // namespace tdreduce::graph
