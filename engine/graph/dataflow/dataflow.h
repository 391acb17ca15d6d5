#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <type_traits>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "engine/plan/program.h"

// What a graph is lowered to: flat arrays, each defined by one instruction or one step. Shapes,
// keys and gradients are gone, and what is stored is not yet decided.
namespace tdreduce::graph {

// An array's number. It is larger than those of the arrays that it is made from.
using ArrayId = int32_t;
inline constexpr ArrayId kNoArray = -1;

// A step with one output, whose inputs are ArrayIds and whose routing is one of the Dataflow's.
using Step = std::variant<ReduceStep, SegmentStep, SelectStep, NormalizeStep, ScanStep, WideStep>;

struct Array {
  enum Kind : uint8_t { kGiven, kInstruction, kStep };

  Kind kind = kInstruction;
  DType dtype = DType::kFloat64;  // It holds every element exactly.
  int64_t elements = 0;

  // kGiven: a caller's tensor, or any array without elements.
  const std::byte* data = nullptr;
  LazyElements* lazy = nullptr;
  Shape shape;
  const DeviceView* resident = nullptr;

  // kInstruction. Operands have as many elements as the array itself.
  Opcode opcode = Opcode::kConstant;
  DType option = DType::kFloat64;  // Instruction::dtype.
  uint64_t immediate = 0;
  std::array<ArrayId, 3> operands = {kNoArray, kNoArray, kNoArray};
  ArrayId read = kNoArray;  // What kLoad and kGather read from memory.
  // For kPosition and kLoad. A kGather has one if TakeAlong made it, to tell what it can reach: the
  // last run is the dim that operand 1 indexes, and the others lead to the start of that dim.
  Runs walk;

  // kStep.
  int32_t step = -1;

  bool is_constant() const { return kind == kInstruction && opcode == Opcode::kConstant; }
};

class Dataflow {
 public:
  Dataflow() : instructions_(0, Identity{this}, Identity{this}) {}
  Dataflow(const Dataflow&) = delete;
  Dataflow& operator=(const Dataflow&) = delete;

  ArrayId AddGiven(const InputBuffer& input);
  ArrayId AddEmpty(DType dtype) { return AddGiven({.dtype = dtype}); }
  // Gives a kGiven array its address.
  void Bind(ArrayId id, const std::byte* data) { arrays_[id].data = data; }
  void Bind(ArrayId id, const DeviceView& view) { arrays_[id].resident = &view; }
  // Equal instructions are one array, and those of constants are computed here.
  ArrayId AddInstruction(Array array);
  ArrayId AddStep(Step step, DType dtype, int64_t elements);
  int32_t AddRouting(Routing routing);

  ArrayId size() const { return static_cast<ArrayId>(arrays_.size()); }
  // These references stay valid as the dataflow grows.
  const Array& operator[](ArrayId id) const { return arrays_[id]; }
  const Step& step(ArrayId id) const { return steps_[arrays_[id].step]; }
  const Routing& routing(int32_t index) const { return routings_[index]; }

  // Calls `visit(read, may_fuse)` for each array that `id` is made from. Unless `may_fuse`, that
  // array must lie in memory, and cannot be computed within its reader.
  void ForEachRead(ArrayId id, absl::FunctionRef<void(ArrayId, bool)> visit) const;

  // An estimate of the memory that it takes.
  int64_t bytes() const;

 private:
  // Hashes and compares ArrayIds by the instructions that they stand for.
  struct Identity {
    const Dataflow* flow;
    size_t operator()(ArrayId id) const;
    bool operator()(ArrayId a, ArrayId b) const;
  };

  ArrayId Append(Array array);
  void FoldConstants(Array& array) const;

  std::deque<Array> arrays_;
  std::deque<Step> steps_;
  std::deque<Routing> routings_;
  int64_t sources_ = 0;
  absl::flat_hash_set<ArrayId, Identity, Identity> instructions_;
};

// An array to write to the output block, rounded to a dtype.
struct Wanted {
  ArrayId id = kNoArray;
  DType dtype = DType::kFloat32;
};

// A whole Evaluate call, before it is scheduled.
struct Expression {
  Dataflow flow;
  std::vector<Wanted> outputs;
};

// The sources of any kind of step, const or not.
template <class S>
auto SourcesOf(S& step) {
  if constexpr (requires { step.sources; }) {
    return std::span(step.sources.data(), step.sources.size());
  } else {
    return std::span(&step.source, 1);
  }
}

// Calls `visit(input, may_be_formula)` for each input of a step but the index of its routing.
template <class S, class Visitor>
void ForEachInput(S& step, Visitor visit) {
  for (auto& source : SourcesOf(step)) {
    visit(source.input, std::is_same_v<std::remove_const_t<S>, ReduceStep>);
    if (source.mask.present()) visit(source.mask.input, false);
    if (source.weights.present()) visit(source.weights.input, false);
  }
  if constexpr (requires { step.self; }) {
    if (step.self >= 0) visit(step.self, false);
  }
  if constexpr (requires { step.intervals; }) {
    if (step.segments.present()) visit(step.segments.index, false);
    if (step.intervals >= 0) visit(step.intervals, false);
  }
  if constexpr (requires { step.carry; }) {
    if (step.carry >= 0) visit(step.carry, false);
    if (step.reset.present()) visit(step.reset.input, false);
  }
}

// The output of a step that has just one.
template <class S>
auto& OutputOf(S& step) {
  if constexpr (requires { step.sinks; }) {
    return step.sinks.front().output;
  } else {
    return step.output;
  }
}

}  // namespace tdreduce::graph
