#include "proto/codec/graph.h"

#include <string>
#include <variant>

#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "proto/codec/enums.h"
#include "proto/codec/reductions.h"

namespace tdreduce::codec {
namespace {

constexpr bool Same(Function ours, v1::Function theirs) { return static_cast<int>(ours) == theirs; }

// Our enums have the wire's numbers. These are spot checks: a test compares every function's name.
static_assert(Same(Function::kNeg, v1::FUNCTION_NEG));
static_assert(Same(Function::kDetach, v1::FUNCTION_DETACH));
static_assert(Same(Function::kNansTo, v1::FUNCTION_NANS_TO));
static_assert(Same(Function::kExpm1, v1::Function_MAX));
static_assert(static_cast<int>(Fill::kRandn) == v1::Fill_MAX);

template <class From, class List>
void Assign(const From& values, List* list) {
  list->Assign(values.begin(), values.end());
}

template <class To, class List>
To Copy(const List& list) {
  return To(list.begin(), list.end());
}

struct OperandWriter {
  v1::Operand& proto;

  void operator()(std::monostate) const {}
  void operator()(const std::string& name) const { proto.set_name(name); }
  void operator()(double value) const { proto.set_float_value(value); }
  void operator()(int64_t value) const { proto.set_int_value(value); }
  void operator()(bool value) const { proto.set_bool_value(value); }
};

template <class Kind, class Proto>
void WriteReducing(const Kind& node, Proto& proto) {
  proto.set_input(node.input);
  WriteReduction(node.reduction, *proto.mutable_reduction());
  proto.set_mask(node.mask);
  proto.set_weights(node.weights);
}

struct KindWriter {
  v1::Node& parent;

  void operator()(const nodes::Elementwise& node) const {
    v1::Elementwise& proto = *parent.mutable_elementwise();
    proto.set_function(static_cast<v1::Function>(node.function));
    for (const nodes::Operand& operand : node.operands) {
      std::visit(OperandWriter{*proto.add_operands()}, operand);
    }
  }
  void operator()(const nodes::Constructor& node) const {
    v1::Constructor& proto = *parent.mutable_create();
    proto.set_fill(static_cast<v1::Fill>(node.fill));
    Assign(node.shape, proto.mutable_shape());
    proto.set_like(node.like);
    if (node.dtype) proto.set_dtype(ToProto(*node.dtype));
    proto.set_value(node.value);
    proto.set_seed(node.seed);
  }
  void operator()(const nodes::Cast& node) const {
    parent.mutable_cast()->set_input(node.input);
    parent.mutable_cast()->set_dtype(ToProto(node.dtype));
  }
  void operator()(const nodes::Reshape& node) const {
    parent.mutable_reshape()->set_input(node.input);
    Assign(node.shape, parent.mutable_reshape()->mutable_shape());
  }
  void operator()(const nodes::Unsqueeze& node) const {
    parent.mutable_unsqueeze()->set_input(node.input);
    parent.mutable_unsqueeze()->set_dim(node.dim);
  }
  void operator()(const nodes::Transpose& node) const {
    v1::Transpose& proto = *parent.mutable_transpose();
    proto.set_input(node.input);
    Assign(node.source, proto.mutable_source());
    Assign(node.destination, proto.mutable_destination());
  }
  void operator()(const nodes::GetItem& node) const {
    parent.mutable_get_item()->set_input(node.input);
    Assign(node.keys, parent.mutable_get_item()->mutable_keys());
  }
  void operator()(const nodes::MakeDict& node) const {
    Assign(node.keys, parent.mutable_make_dict()->mutable_keys());
    Assign(node.values, parent.mutable_make_dict()->mutable_values());
  }
  void operator()(const nodes::Gather& node) const {
    v1::Gather& proto = *parent.mutable_gather();
    proto.set_input(node.input);
    proto.set_dim(node.dim);
    proto.set_index(node.index);
  }
  void operator()(const nodes::Reduce& node) const {
    WriteReducing(node, *parent.mutable_reduce());
    parent.mutable_reduce()->set_reset(node.reset);
  }
  void operator()(const nodes::SegmentReduce& node) const {
    v1::SegmentReduceNode& proto = *parent.mutable_segment_reduce();
    WriteReducing(node, proto);
    proto.set_index(node.index);
    if (node.num_segments) proto.set_num_segments(*node.num_segments);
    WriteAxes(node.axis, *proto.mutable_axis());
  }
  void operator()(const nodes::ScatterReduce& node) const {
    v1::ScatterReduceNode& proto = *parent.mutable_scatter_reduce();
    proto.set_input(node.input);
    proto.set_op(ToProto(node.op));
    proto.set_dim(node.dim);
    proto.set_index(node.index);
    Assign(node.index_shape, proto.mutable_index_shape());
    proto.set_src(node.src);
    proto.set_exclude_self(node.exclude_self);
  }
};

using Kind = decltype(Node::kind);

nodes::Operand ReadOperand(const v1::Operand& proto) {
  if (proto.has_name()) return proto.name();
  if (proto.has_float_value()) return proto.float_value();
  if (proto.has_int_value()) return int64_t{proto.int_value()};
  if (proto.has_bool_value()) return proto.bool_value();
  return std::monostate();
}

absl::StatusOr<Kind> Read(const v1::Elementwise& proto) {
  const auto function = KnownValue<Function, v1::Function_MAX>(proto.function());
  if (!function) return Invalid("the function is not set");
  nodes::Elementwise node{*function};
  for (const v1::Operand& operand : proto.operands()) node.operands.push_back(ReadOperand(operand));
  return node;
}

absl::StatusOr<Kind> Read(const v1::Constructor& proto) {
  const auto fill = KnownValue<Fill, v1::Fill_MAX>(proto.fill());
  if (!fill) return Invalid("the fill is not set");
  return nodes::Constructor{*fill,         Copy<Shape>(proto.shape()),
                            proto.like(),  FromProto(proto.dtype()),
                            proto.value(), proto.seed()};
}

absl::StatusOr<Kind> Read(const v1::Cast& proto) {
  const std::optional<DType> dtype = FromProto(proto.dtype());
  if (!dtype) return Invalid("the dtype is not set");
  return nodes::Cast{proto.input(), *dtype};
}

absl::StatusOr<Kind> Read(const v1::ReduceNode& proto) {
  TDREDUCE_ASSIGN_OR_RETURN(Reduction reduction, ReadReduction(proto.reduction()));
  return nodes::Reduce{proto.input(), std::move(reduction), proto.mask(), proto.weights(),
                       proto.reset()};
}

Kind Read(const v1::Transpose& proto) {
  return nodes::Transpose{proto.input(), Copy<std::vector<int64_t>>(proto.source()),
                          Copy<std::vector<int64_t>>(proto.destination())};
}

absl::StatusOr<Kind> Read(const v1::SegmentReduceNode& proto) {
  TDREDUCE_ASSIGN_OR_RETURN(Reduction reduction, ReadReduction(proto.reduction()));
  nodes::SegmentReduce node{proto.input(), std::move(reduction), proto.mask(), proto.weights(),
                            proto.index()};
  if (proto.has_num_segments()) node.num_segments = proto.num_segments();
  node.axis = ReadAxes(proto.axis(), node.axis);
  return node;
}

Kind Read(const v1::ScatterReduceNode& proto) {
  return nodes::ScatterReduce{.input = proto.input(),
                              .op = FromProto(proto.op()).value_or(Op::kSum),
                              .dim = proto.dim(),
                              .index = proto.index(),
                              .index_shape = Copy<Shape>(proto.index_shape()),
                              .src = proto.src(),
                              .exclude_self = proto.exclude_self()};
}

absl::StatusOr<Kind> ReadKind(const v1::Node& proto) {
  switch (proto.kind_case()) {
    case v1::Node::kElementwise:
      return Read(proto.elementwise());
    case v1::Node::kCreate:
      return Read(proto.create());
    case v1::Node::kCast:
      return Read(proto.cast());
    case v1::Node::kReshape:
      return nodes::Reshape{proto.reshape().input(), Copy<Shape>(proto.reshape().shape())};
    case v1::Node::kUnsqueeze:
      return nodes::Unsqueeze{proto.unsqueeze().input(), proto.unsqueeze().dim()};
    case v1::Node::kTranspose:
      return Read(proto.transpose());
    case v1::Node::kGetItem:
      return nodes::GetItem{proto.get_item().input(), Copy<KeyPath>(proto.get_item().keys())};
    case v1::Node::kMakeDict:
      return nodes::MakeDict{Copy<std::vector<std::string>>(proto.make_dict().keys()),
                             Copy<std::vector<std::string>>(proto.make_dict().values())};
    case v1::Node::kGather:
      return nodes::Gather{proto.gather().input(), proto.gather().dim(), proto.gather().index()};
    case v1::Node::kReduce:
      return Read(proto.reduce());
    case v1::Node::kSegmentReduce:
      return Read(proto.segment_reduce());
    case v1::Node::kScatterReduce:
      return Read(proto.scatter_reduce());
    case v1::Node::KIND_NOT_SET:
      break;
  }
  return Invalid("the kind is not set");
}

}  // namespace

void WriteNode(const Node& node, v1::Node& proto) {
  proto.set_name(node.name);
  std::visit(KindWriter{proto}, node.kind);
}

void WriteBackward(const Backward& backward, v1::Backward& proto) {
  proto.set_output(backward.output);
  Assign(backward.inputs, proto.mutable_inputs());
  proto.set_cotangent(backward.cotangent);
}

absl::StatusOr<std::vector<Node>> ReadNodes(
    const google::protobuf::RepeatedPtrField<v1::Node>& protos) {
  std::vector<Node> nodes;
  nodes.reserve(protos.size());
  for (const v1::Node& proto : protos) {
    absl::StatusOr<Kind> kind = ReadKind(proto);
    if (!kind.ok()) return Within("node " + Quote(proto.name()), kind.status());
    nodes.push_back({proto.name(), *std::move(kind)});
  }
  return nodes;
}

Backward ReadBackward(const v1::Backward& proto) {
  return {proto.output(), Copy<std::vector<std::string>>(proto.inputs()), proto.cotangent()};
}

}  // namespace tdreduce::codec
