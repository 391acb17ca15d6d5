#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/graph/trace/symbol.h"
#include "engine/plan/input_tree.h"
#include "tdreduce/graph.h"

namespace tdreduce::graph {

// What nodes are lowered into, and the names that they may refer to.
class Tracer {
 public:
  // Something that only a run can rule out: `nowhere` is one bool, false if `error` applies.
  struct DeferredCheck {
    Expr nowhere;
    absl::Status error;
  };

  Tracer(Dataflow& flow, const Reserve& reserve)
      : reserve_(reserve), flow_(flow), meter_(flow_, reserve) {}

  Dataflow& flow() { return flow_; }
  Tape& tape() { return tape_; }
  Meter& meter() { return meter_; }
  const Reserve& reserve() const { return reserve_; }
  const std::vector<DeferredCheck>& deferred_checks() const { return deferred_checks_; }

  absl::Status Define(const std::string& name, Symbol&& symbol);
  // Finds the symbol of this name, and charges for the copy that its user will make. `role` names
  // the field in errors.
  absl::StatusOr<const Symbol*> Use(const std::string& name, const char* role);

  // A copy of what lies at a key path. It costs no more than that, however large the rest is.
  absl::StatusOr<Symbol> UsePart(const std::string& name, const KeyPath& path);

  // Begins the node of this name, which AtNode and FailWhere then put in their errors.
  void Enter(const std::string& name);
  // The error with the present node's name before it.
  absl::Status AtNode(const absl::Status& error) const;
  // Fails the call after its run if any element of `wrong` is true.
  void FailWhere(Expr wrong, const absl::Status& error);

 private:
  struct Definition {
    explicit Definition(Symbol defined) : symbol(std::move(defined)), tree(symbol.value) {}

    const Symbol symbol;
    InputTree tree;
  };

  absl::StatusOr<Definition*> Find(const std::string& name, const char* role);
  absl::Status ChargeCopy(const InputTree& tree, int32_t top);

  const Reserve& reserve_;
  Dataflow& flow_;
  Meter meter_;
  Tape tape_;
  absl::node_hash_map<std::string, Definition> names_;
  std::vector<DeferredCheck> deferred_checks_;
  std::string node_;
  int64_t entries_used_ = 0;
};

// One for each kind of node. Errors do not name the node.
absl::StatusOr<Symbol> Trace(const nodes::Elementwise& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::Constructor& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::Cast& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::Reshape& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::Unsqueeze& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::Transpose& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::GetItem& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::MakeDict& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::Gather& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::Reduce& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::SegmentReduce& node, Tracer& tracer);
absl::StatusOr<Symbol> Trace(const nodes::ScatterReduce& node, Tracer& tracer);

}  // namespace tdreduce::graph
