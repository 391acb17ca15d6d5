#include "engine/graph/schedule/fusion.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace tdreduce::graph {
namespace {

// Costs are rough, and counted in additions. Writing a float64 to memory and reading it back takes
// about as long as two exps.
constexpr int kCostOfStoring = 24;

int CostOf(Opcode opcode) {
  if (opcode == Opcode::kPow) return 40;
  if (opcode >= Opcode::kExp && opcode <= Opcode::kSigmoid) return 12;
  const bool slow = opcode == Opcode::kDiv || opcode == Opcode::kSqrt ||
                    opcode == Opcode::kGather || opcode == Opcode::kUniform;
  return slow ? 4 : 1;
}

std::span<const ArrayId> OperandsIn(const Array& array) {
  return std::span(array.operands).first(OperandsOf(array.opcode));
}

// Whether it is a conversion to a 64-bit dtype. That changes only the dtype that would be stored,
// and so needs no instruction.
bool KeepsBits(const Array& array) {
  return (array.opcode == Opcode::kRound || array.opcode == Opcode::kWrap) &&
         SizeOf(array.option) == 8;
}

uint8_t& OperandOf(Instruction& instruction, int k) {
  return *std::array{&instruction.a, &instruction.b, &instruction.c}[k];
}

// Turns operands that are numbers of instructions into registers, reusing those that are done with.
void AssignRegisters(Formula& formula) {
  std::vector<Instruction>& code = formula.code;
  std::vector<size_t> last_use(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    for (int k = 0; k < OperandsOf(code[i].opcode); ++k) last_use[OperandOf(code[i], k)] = i;
  }
  std::vector<uint8_t> free;
  formula.registers = 0;
  for (size_t i = 0; i < code.size(); ++i) {
    if (free.empty()) free.push_back(static_cast<uint8_t>(formula.registers++));
    code[i].to = free.back();
    free.pop_back();
    for (int k = 0; k < OperandsOf(code[i].opcode); ++k) {
      uint8_t& operand = OperandOf(code[i], k);
      const bool last = last_use[operand] == i;
      if (last) last_use[operand] = 0;
      operand = code[operand].to;
      if (last) free.push_back(operand);
    }
  }
}

}  // namespace

Fusion::Fusion(const Dataflow& flow, std::span<const ArrayId> results)
    : flow_(flow), notes_(flow.size()) {
  for (const ArrayId id : results) Read(id, id);
  for (ArrayId id = flow.size() - 1; id >= 0; --id) {
    if (needed(id)) MarkOperands(id);
  }
  for (ArrayId id = 0; id < flow.size(); ++id) {
    if (needed(id) && flow[id].kind == Array::kInstruction) Weigh(id);
  }
}

void Fusion::Read(ArrayId id, ArrayId home) {
  Note& note = notes_[id];
  note.shared |= note.needed && note.home != home;
  note.needed = true;
  note.stored |= flow_[id].kind != Array::kInstruction;
  note.home = home;
  ++note.readers;
}

void Fusion::MarkOperands(ArrayId id) {
  const bool feeds_step = flow_[id].kind == Array::kStep;
  const ArrayId home = stored(id) || notes_[id].shared ? id : notes_[id].home;
  flow_.ForEachRead(id, [&](ArrayId read, bool may_fuse) {
    Read(read, feeds_step ? read : home);
    notes_[read].stored |= !may_fuse;
  });
}

void Fusion::Weigh(ArrayId id) {
  Note& note = notes_[id];
  const std::span<const ArrayId> operands = OperandsIn(flow_[id]);
  const auto size_of = [&](ArrayId operand) {
    return stored(operand) ? 1 : notes_[operand].instructions;
  };
  note.cost = CostOf(flow_[id].opcode);
  for (const ArrayId operand : operands) {
    note.instructions += size_of(operand);
    note.cost += stored(operand) ? 1 : notes_[operand].cost;
  }
  // These sums count a common operand twice, so count properly before acting on them.
  for (bool exact = false; note.instructions > kMaxInstructions ||
                           (!exact && note.shared && note.cost > kCostOfStoring);
       exact = true) {
    if (exact) notes_[*std::ranges::max_element(operands, {}, size_of)].stored = true;
    const std::vector<ArrayId> cone = ConeOf(id);
    note.instructions = static_cast<int>(cone.size());
    note.cost = 0;
    for (const ArrayId part : cone) {
      note.cost += part != id && stored(part) ? 1 : CostOf(flow_[part].opcode);
    }
  }
  note.stored |= note.shared && note.cost > kCostOfStoring;
}

std::vector<ArrayId> Fusion::ConeOf(ArrayId id) const {
  std::vector<ArrayId> cone;
  absl::flat_hash_set<ArrayId> seen;
  const auto visit = [&](const auto& self, ArrayId part) -> void {
    if (!seen.insert(part).second) return;
    if (part == id || !stored(part)) {
      for (const ArrayId operand : OperandsIn(flow_[part])) self(self, operand);
    }
    cone.push_back(part);
  };
  visit(visit, id);
  return cone;
}

Formula Fusion::FormulaFor(ArrayId id, bool define,
                           absl::FunctionRef<int32_t(ArrayId)> input_of) const {
  Formula formula;
  const auto add_walk = [&](Runs walk) {
    formula.walks.push_back(std::move(walk));
    return static_cast<int32_t>(formula.walks.size() - 1);
  };
  absl::flat_hash_map<ArrayId, uint8_t> number_of;
  for (const ArrayId part : stored(id) && !define ? std::vector{id} : ConeOf(id)) {
    const Array& array = flow_[part];
    Instruction instruction{array.opcode, array.option, IsFloat(array.dtype)};
    if (stored(part) && !(define && part == id)) {
      instruction.opcode = Opcode::kLoad;
      instruction.dtype = array.dtype;
      instruction.input = input_of(part);
      instruction.walk = add_walk(array.elements == 1 ? Runs{} : Runs{{array.elements, 1}});
    } else if (KeepsBits(array)) {
      const uint8_t number = number_of.at(array.operands[0]);
      number_of[part] = number;
      continue;
    } else {
      for (int k = 0; const ArrayId operand : OperandsIn(array)) {
        OperandOf(instruction, k++) = number_of.at(operand);
      }
      instruction.immediate = array.immediate;
      if (array.read != kNoArray) instruction.input = input_of(array.read);
      if (array.opcode == Opcode::kLoad || array.opcode == Opcode::kPosition) {
        instruction.walk = add_walk(array.walk);
      }
    }
    number_of[part] = static_cast<uint8_t>(formula.code.size());
    formula.code.push_back(instruction);
  }
  AssignRegisters(formula);
  return formula;
}

}  // namespace tdreduce::graph
