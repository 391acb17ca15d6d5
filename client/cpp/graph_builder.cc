#include "tdreduce/graph_builder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {
inline namespace sdk {
namespace internal {

// The inputs and nodes so far.
struct Draft : std::enable_shared_from_this<Draft> {
  Symbol Add(const char* label, decltype(Node::kind) kind) {
    graph.nodes.push_back({absl::StrCat(label, "#", graph.nodes.size()), std::move(kind)});
    return {shared_from_this(), graph.nodes.back().name};
  }

  // A name from another draft could mean something else here.
  void Admit(const Draft& owner, const std::string& name) {
    if (&owner != this) status.Update(Invalid(Quote(name), " belongs to another GraphBuilder"));
  }
  const std::string& NameOf(const Symbol& symbol) {
    Admit(*symbol.draft_, symbol.name_);
    return symbol.name_;
  }
  std::string NameOf(const std::optional<Symbol>& symbol) { return symbol ? NameOf(*symbol) : ""; }

  Symbol Create(nodes::Constructor constructor) {
    static constexpr const char* kLabels[] = {"", "zeros", "ones", "full", "rand", "randn"};
    const char* label = kLabels[static_cast<size_t>(constructor.fill)];
    return Add(label, std::move(constructor));
  }

  Graph graph;
  absl::Status status;
};

}  // namespace internal

SymbolOrScalar::SymbolOrScalar(const Symbol& symbol)
    : operand_(symbol.name_), draft_(symbol.draft_) {}

Symbol Symbol::Apply(Function function, const std::vector<SymbolOrScalar>& operands) {
  internal::Draft& draft =
      *std::ranges::find_if(operands, [](In operand) { return operand.draft_ != nullptr; })->draft_;
  nodes::Elementwise node{function};
  for (In operand : operands) {
    if (operand.draft_) draft.Admit(*operand.draft_, std::get<std::string>(operand.operand_));
    node.operands.push_back(operand.operand_);
  }
  return draft.Add(FunctionName(function), std::move(node));
}

Symbol Where(const Symbol& condition, const SymbolOrScalar& if_true,
             const SymbolOrScalar& if_false) {
  return Symbol::Apply(Function::kWhere, {condition, if_true, if_false});
}

Symbol Symbol::Cast(DType dtype) const { return draft_->Add("cast", nodes::Cast{name_, dtype}); }

Symbol Symbol::Reshape(Shape shape) const {
  return draft_->Add("reshape", nodes::Reshape{name_, std::move(shape)});
}

Symbol Symbol::Unsqueeze(int64_t dim) const {
  return draft_->Add("unsqueeze", nodes::Unsqueeze{name_, dim});
}

Symbol Symbol::MoveDims(DimList source, DimList destination) const {
  return draft_->Add("transpose", nodes::Transpose{name_, source, destination});
}

Symbol Symbol::Gather(int64_t dim, const Symbol& index) const {
  return draft_->Add("gather", nodes::Gather{name_, dim, draft_->NameOf(index)});
}

Symbol Symbol::operator[](std::string key) const {
  return draft_->Add("get_item", nodes::GetItem{name_, {std::move(key)}});
}

Symbol Symbol::ZerosLike() const { return draft_->Create({.fill = Fill::kZeros, .like = name_}); }

Symbol Symbol::OnesLike() const { return draft_->Create({.fill = Fill::kOnes, .like = name_}); }

Symbol Symbol::FullLike(double value) const {
  return draft_->Create({.fill = Fill::kFull, .like = name_, .value = value});
}

Symbol Symbol::RandLike(uint64_t seed) const {
  return draft_->Create({.fill = Fill::kRand, .like = name_, .seed = seed});
}

Symbol Symbol::RandnLike(uint64_t seed) const {
  return draft_->Create({.fill = Fill::kRandn, .like = name_, .seed = seed});
}

Symbol Symbol::Reduce(Reduction reduction) const { return Reduce(std::move(reduction), {}); }

Symbol Symbol::Reduce(Reduction reduction, const Weighting& weighting) const {
  const char* label = OpName(reduction.op);
  return draft_->Add(
      label, nodes::Reduce{name_, std::move(reduction), draft_->NameOf(weighting.mask),
                           draft_->NameOf(weighting.weights), draft_->NameOf(weighting.reset)});
}

Symbol Symbol::SegmentReduce(const Segments& segments, Reduction reduction) const {
  return SegmentReduce(segments, std::move(reduction), {});
}

Symbol Symbol::SegmentReduce(const Segments& segments, Reduction reduction,
                             const Weighting& weighting) const {
  return draft_->Add(
      "segment_reduce",
      nodes::SegmentReduce{name_, std::move(reduction), draft_->NameOf(weighting.mask),
                           draft_->NameOf(weighting.weights), draft_->NameOf(segments.index),
                           segments.num_segments, segments.axis});
}

Symbol Symbol::ScatterReduce(const Symbol& src, const Scatter& scatter) const {
  return draft_->Add(
      "scatter_reduce",
      nodes::ScatterReduce{name_, scatter.op, scatter.dim, draft_->NameOf(scatter.index),
                           scatter.index_shape, draft_->NameOf(src), scatter.exclude_self});
}

Symbol Symbol::Over(Op op, DimList dims, bool keepdim) const {
  return Reduce(
      {.op = op, .axes = dims.empty() ? Axes(Scope::kAll) : LeafDims{dims}, .keepdim = keepdim});
}

GraphBuilder::GraphBuilder() : draft_(std::make_shared<internal::Draft>()) {}

Symbol GraphBuilder::Input(std::string name, Value value) {
  draft_->graph.inputs.push_back({name, std::move(value)});
  return {draft_, std::move(name)};
}

Symbol GraphBuilder::Zeros(Shape shape, DType dtype) {
  return draft_->Create({.fill = Fill::kZeros, .shape = std::move(shape), .dtype = dtype});
}

Symbol GraphBuilder::Ones(Shape shape, DType dtype) {
  return draft_->Create({.fill = Fill::kOnes, .shape = std::move(shape), .dtype = dtype});
}

Symbol GraphBuilder::Full(Shape shape, double value, DType dtype) {
  return draft_->Create(
      {.fill = Fill::kFull, .shape = std::move(shape), .dtype = dtype, .value = value});
}

Symbol GraphBuilder::Rand(Shape shape, uint64_t seed, DType dtype) {
  return draft_->Create(
      {.fill = Fill::kRand, .shape = std::move(shape), .dtype = dtype, .seed = seed});
}

Symbol GraphBuilder::Randn(Shape shape, uint64_t seed, DType dtype) {
  return draft_->Create(
      {.fill = Fill::kRandn, .shape = std::move(shape), .dtype = dtype, .seed = seed});
}

Symbol GraphBuilder::MakeDict(const std::vector<std::pair<std::string, Symbol>>& entries) {
  nodes::MakeDict node;
  for (const auto& [key, symbol] : entries) {
    node.keys.push_back(key);
    node.values.push_back(draft_->NameOf(symbol));
  }
  return draft_->Add("make_dict", std::move(node));
}

absl::StatusOr<Graph> GraphBuilder::Build(const std::vector<Symbol>& outputs) const {
  Graph graph = draft_->graph;
  for (const Symbol& output : outputs) graph.outputs.push_back(draft_->NameOf(output));
  TDREDUCE_RETURN_IF_ERROR(draft_->status);
  return graph;
}

absl::StatusOr<Graph> GraphBuilder::Build(const std::vector<Symbol>& outputs,
                                          const Backward& backward) const {
  tdreduce::Backward named{.output = draft_->NameOf(backward.output),
                           .cotangent = draft_->NameOf(backward.cotangent)};
  for (const Symbol& input : backward.inputs) named.inputs.push_back(draft_->NameOf(input));
  TDREDUCE_ASSIGN_OR_RETURN(Graph graph, Build(outputs));
  graph.backward = std::move(named);
  return graph;
}

}  // namespace sdk
}  // namespace tdreduce
