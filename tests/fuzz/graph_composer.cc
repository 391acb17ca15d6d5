#include "tests/fuzz/graph_composer.h"

#include <utility>

#include "engine/graph/evaluate.h"
#include "tests/fuzz/fuzzer.h"

namespace tdreduce::fuzz {
namespace {

constexpr int kMaxComposedNodes = 12;

// A tensor's shape or a dict's batch size.
const Shape& ShapeOf(const Value& value) {
  const auto* dict = std::get_if<TensorDict>(&value);
  return dict != nullptr ? dict->batch_size : std::get<Tensor>(value).shape;
}

class GraphComposer {
 public:
  explicit GraphComposer(Composer& composer) : composer_(composer) {}

  Graph Compose() && {
    const Value first = composer_.AnyValue(composer_.AnyShape(2));
    AddInput(first);
    if (!composer_.OneIn(2)) AddInput(composer_.Like(first));
    for (int count = 1 + composer_.Below(kMaxComposedNodes); count > 0; --count) TryNode();

    graph_.outputs = {known_.back().name};
    while (composer_.OneIn(4)) graph_.outputs.push_back(Name());
    if (composer_.OneIn(2)) {
      const NamedInput output = Earlier();
      Backward backward{output.name, {graph_.inputs.front().name}};
      while (composer_.OneIn(4)) backward.inputs.push_back(Name());
      if (!composer_.OneIn(4)) backward.cotangent = AddInput(composer_.Like(output.value));
      graph_.backward = std::move(backward);
    }
    return std::move(graph_);
  }

 private:
  using Kind = decltype(Node::kind);

  std::string AddInput(const Value& value) {
    graph_.inputs.push_back({"in" + std::to_string(graph_.inputs.size()), value});
    // The newest node stays last, as the likeliest operand.
    known_.insert(known_.begin(), graph_.inputs.back());
    return graph_.inputs.back().name;
  }

  NamedInput Earlier() {
    const int age = composer_.OneIn(2) ? composer_.Below(static_cast<int>(known_.size())) : 0;
    NamedInput chosen = known_.rbegin()[age];
    if (composer_.Rarely()) chosen.name = composer_.Key();
    return chosen;
  }

  std::string Name() { return Earlier().name; }

  // Adds the value as an input and returns its name. Sometimes it names an earlier input or node
  // instead, whose elements only a run can check.
  std::string NameFor(const std::optional<Value>& value) {
    if (!value) return "";
    return composer_.OneIn(4) ? Name() : AddInput(*value);
  }

  nodes::Operand Operand() {
    if (!composer_.OneIn(3)) return Name();
    return composer_.Pick<nodes::Operand>(
        {composer_.Real(), composer_.Size(), composer_.Integer(), true, std::monostate()});
  }

  Kind Elementwise() {
    const Function function = composer_.UpTo(Function::kExpm1);
    const bool is_unary = function < Function::kAdd || function > Function::kValueMask;
    const int arity = is_unary ? 1 : function < Function::kClamp ? 2 : 3;
    nodes::Elementwise node{function, {Name()}};
    for (int i = composer_.OneIn(16) ? composer_.Below(5) : arity; i > 1; --i) {
      node.operands.push_back(Operand());
    }
    if (composer_.OneIn(4)) std::swap(node.operands.front(), node.operands.back());
    return node;
  }

  Kind Constructor(const NamedInput& model) {
    nodes::Constructor node{composer_.UpTo(Fill::kRandn)};
    if (composer_.OneIn(2)) node.like = model.name;
    if (node.like.empty() || composer_.Rarely()) node.shape = composer_.AnyShape(3);
    if (composer_.OneIn(2)) node.dtype = composer_.UpTo(kAllDTypes.back());
    if (node.fill == Fill::kFull || composer_.Rarely()) node.value = composer_.Real();
    if (node.fill > Fill::kFull || composer_.Rarely()) node.seed = composer_.Integer();
    return node;
  }

  Kind AnyKind() {
    const NamedInput input = Earlier();
    const Shape& shape = ShapeOf(input.value);
    const int64_t dim = shape.empty() ? 0 : composer_.Below(static_cast<int>(shape.size()));
    const int64_t length = shape.empty() ? 1 : shape[dim];
    const auto stated_dim = [&] { return composer_.OneIn(8) ? composer_.Dim() : dim; };
    const auto index_along_dim = [&] {
      Shape sizes = shape;
      if (!sizes.empty() && composer_.OneIn(2)) sizes[dim] = composer_.Size();
      return NameFor(composer_.Index(sizes, length));
    };
    switch (composer_.Below(16)) {
      case 1:
      case 2:
      case 3: {
        const Weighting weighting = composer_.WeightingFor(input.value);
        nodes::Reduce node{input.name, composer_.AnyReduction(), NameFor(weighting.mask),
                           NameFor(weighting.weights)};
        node.reset = NameFor(composer_.ResetFor(input.value, node.reduction.op));
        return node;
      }
      case 4: {
        const Weighting weighting = composer_.WeightingFor(input.value);
        const int64_t count = composer_.Size();
        nodes::SegmentReduce node{input.name,
                                  composer_.AnyReduction(),
                                  NameFor(weighting.mask),
                                  NameFor(weighting.weights),
                                  NameFor(composer_.Index({length}, count)),
                                  composer_.OneIn(4) ? std::nullopt : std::optional(count),
                                  LeafDims{{stated_dim()}}};
        node.reduction.axes = Reduction().axes;
        return node;
      }
      case 5:
        return nodes::ScatterReduce{input.name,
                                    composer_.UpTo(Op::kAmax),
                                    stated_dim(),
                                    index_along_dim(),
                                    composer_.OneIn(8) ? shape : Shape(),
                                    Name(),
                                    composer_.OneIn(2)};
      case 6:
        return nodes::Gather{input.name, stated_dim(), index_along_dim()};
      case 7:
        return Constructor(input);
      case 8:
        return nodes::Cast{input.name, composer_.UpTo(kAllDTypes.back())};
      case 9:
        return nodes::Reshape{
            input.name,
            composer_.Pick<Shape>(
                {{-1}, {-1, length}, Shape(shape.rbegin(), shape.rend()), composer_.AnyShape(3)})};
      case 10:
        if (composer_.OneIn(2)) return nodes::Transpose{input.name, {stated_dim()}, {stated_dim()}};
        return nodes::Unsqueeze{input.name, stated_dim()};
      case 11:
        if (composer_.OneIn(2)) return nodes::GetItem{input.name, composer_.Path()};
        return nodes::MakeDict{{"a", composer_.Key()}, {input.name, Name()}};
      default:
        return Elementwise();
    }
  }

  void TryNode() {
    const std::string name =
        composer_.Rarely() ? Name() : "n" + std::to_string(graph_.nodes.size());
    Kind kind = AnyKind();
    graph_.nodes.push_back({name, std::move(kind)});
    graph_.outputs = {name};
    if (const absl::StatusOr<Plan> plan = PlanEvaluate(graph_); plan.ok()) {
      known_.push_back({name, plan->results.front().value});
    } else {
      RequireClearRefusal(plan.status());
      graph_.nodes.pop_back();
    }
  }

  Composer& composer_;
  Graph graph_;
  std::vector<NamedInput> known_;  // The inputs, and the nodes with the shapes of their values.
};

}  // namespace

Graph ComposeGraph(Composer& composer) { return GraphComposer(composer).Compose(); }

}  // namespace tdreduce::fuzz
