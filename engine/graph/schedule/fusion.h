#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/dataflow/dataflow.h"

namespace tdreduce::graph {

// Decides which arrays are computed, and which of those are stored. The rest are fused into the
// formulas of their readers, and computed again for each.
class Fusion {
 public:
  Fusion(const Dataflow& flow, std::span<const ArrayId> results);

  bool needed(ArrayId id) const { return notes_[id].needed; }
  // Whether it lies in memory: given arrays and the outputs of steps always do.
  bool stored(ArrayId id) const { return notes_[id].stored; }
  // How many instructions, steps and results read it.
  int readers(ArrayId id) const { return notes_[id].readers; }

  // The code for an array, down to the stored ones, which `input_of` numbers. With `define`, an
  // array that is itself stored is computed rather than loaded.
  Formula FormulaFor(ArrayId id, bool define, absl::FunctionRef<int32_t(ArrayId)> input_of) const;

 private:
  struct Note {
    bool needed = false;
    bool stored = false;
    bool shared = false;      // More than one formula would contain it.
    ArrayId home = kNoArray;  // The array at the top of the one formula that does.
    int readers = 0;
    // Upper bounds for its formula.
    int instructions = 1;
    int cost = 0;
  };

  // Notes one more reader of `id`, which is part of the formula for `home`.
  void Read(ArrayId id, ArrayId home);
  void MarkOperands(ArrayId id);
  // Sizes the formula for `id`. It stores operands until that fits kMaxInstructions, and stores
  // `id` itself if it is shared and costs more to compute again.
  void Weigh(ArrayId id);
  // The arrays in the formula that defines `id`, each after its operands. Stored ones are loads.
  std::vector<ArrayId> ConeOf(ArrayId id) const;

  const Dataflow& flow_;
  std::vector<Note> notes_;
};

}  // namespace tdreduce::graph
