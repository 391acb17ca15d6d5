#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdreduce/graph.h"

// Writes a Graph for Client::Evaluate from ordinary expressions. proto/tdreduce/v1/graph.proto
// gives the meaning of each function. Shapes and dtypes are checked by the server, whose errors
// name a node by its kind and its number, such as "sub#2".
namespace tdreduce {
inline namespace sdk {

namespace internal {
struct Draft;
}  // namespace internal

class Symbol;

// An operand. A number takes the dtype of the tensors beside it.
class SymbolOrScalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  SymbolOrScalar(const Symbol& symbol);
  SymbolOrScalar(std::nullopt_t) {}  // Only for a bound of Clamp.
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, bool> = true>
  SymbolOrScalar(T scalar) {
    if constexpr (std::is_same_v<T, bool>) {
      operand_ = scalar;
    } else if (std::is_integral_v<T> &&
               (std::is_signed_v<T> || static_cast<uint64_t>(scalar) >> 63 == 0)) {
      operand_ = static_cast<int64_t>(scalar);
    } else {
      operand_ = static_cast<double>(scalar);
    }
  }
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class Symbol;

  nodes::Operand operand_;
  std::shared_ptr<internal::Draft> draft_;  // Null for a scalar.
};

// A tensor or a dict that a graph computes. Each method adds a node, which applies to every leaf.
class Symbol {
  using In = const SymbolOrScalar&;
  using DimList = const std::vector<int64_t>&;

 public:
  struct Weighting;
  struct Segments;
  struct Scatter;

  // Its name in the graph, and in a reply.
  const std::string& name() const { return name_; }

  Symbol Abs() const { return Apply(Function::kAbs, {*this}); }
  Symbol Square() const { return Apply(Function::kSquare, {*this}); }
  Symbol Relu() const { return Apply(Function::kRelu, {*this}); }
  Symbol Sqrt() const { return Apply(Function::kSqrt, {*this}); }
  Symbol Exp() const { return Apply(Function::kExp, {*this}); }
  Symbol Log() const { return Apply(Function::kLog, {*this}); }
  Symbol Ln() const { return Log(); }
  Symbol Sin() const { return Apply(Function::kSin, {*this}); }
  Symbol Cos() const { return Apply(Function::kCos, {*this}); }
  Symbol Tanh() const { return Apply(Function::kTanh, {*this}); }
  Symbol Sigmoid() const { return Apply(Function::kSigmoid, {*this}); }
  Symbol Log1p() const { return Apply(Function::kLog1p, {*this}); }
  Symbol Expm1() const { return Apply(Function::kExpm1, {*this}); }
  Symbol Round() const { return Apply(Function::kRound, {*this}); }
  Symbol Floor() const { return Apply(Function::kFloor, {*this}); }
  Symbol Ceil() const { return Apply(Function::kCeil, {*this}); }
  Symbol Sign() const { return Apply(Function::kSign, {*this}); }
  Symbol IsNan() const { return Apply(Function::kIsNan, {*this}); }
  Symbol IsFinite() const { return Apply(Function::kIsFinite, {*this}); }
  Symbol Detach() const { return Apply(Function::kDetach, {*this}); }

  Symbol Pow(In exponent) const { return Apply(Function::kPow, {*this, exponent}); }
  Symbol Minimum(In other) const { return Apply(Function::kMinimum, {*this, other}); }
  Symbol Maximum(In other) const { return Apply(Function::kMaximum, {*this, other}); }
  Symbol NansTo(In value) const { return Apply(Function::kNansTo, {*this, value}); }
  // One bound may be std::nullopt.
  Symbol Clamp(In min, In max) const { return Apply(Function::kClamp, {*this, min, max}); }
  // `value` where `mask` equals `value`. For a boolean mask, use Where.
  Symbol ValueMask(In mask, In value) const {
    return Apply(Function::kValueMask, {*this, mask, value});
  }
  friend Symbol Where(const Symbol& condition, In if_true, In if_false);

  friend Symbol operator-(const Symbol& x) { return Apply(Function::kNeg, {x}); }
  friend Symbol operator!(const Symbol& x) { return Apply(Function::kLogicalNot, {x}); }
  friend Symbol operator+(In x, In y) { return Apply(Function::kAdd, {x, y}); }
  friend Symbol operator-(In x, In y) { return Apply(Function::kSub, {x, y}); }
  friend Symbol operator*(In x, In y) { return Apply(Function::kMul, {x, y}); }
  friend Symbol operator/(In x, In y) { return Apply(Function::kDiv, {x, y}); }
  friend Symbol operator==(In x, In y) { return Apply(Function::kEq, {x, y}); }
  friend Symbol operator!=(In x, In y) { return Apply(Function::kNe, {x, y}); }
  friend Symbol operator<(In x, In y) { return Apply(Function::kLt, {x, y}); }
  friend Symbol operator<=(In x, In y) { return Apply(Function::kLe, {x, y}); }
  friend Symbol operator>(In x, In y) { return Apply(Function::kGt, {x, y}); }
  friend Symbol operator>=(In x, In y) { return Apply(Function::kGe, {x, y}); }
  friend Symbol operator&&(In x, In y) { return Apply(Function::kLogicalAnd, {x, y}); }
  friend Symbol operator||(In x, In y) { return Apply(Function::kLogicalOr, {x, y}); }

  Symbol Cast(DType dtype) const;
  Symbol Reshape(Shape shape) const;
  Symbol Unsqueeze(int64_t dim) const;
  Symbol Transpose(int64_t dim0, int64_t dim1) const {
    return dim0 == dim1 ? MoveDims({dim0}, {dim0}) : MoveDims({dim0, dim1}, {dim1, dim0});
  }
  Symbol MoveDims(DimList source, DimList destination) const;
  Symbol Gather(int64_t dim, const Symbol& index) const;
  Symbol operator[](std::string key) const;

  // New values with this one's keys, shapes and dtypes.
  Symbol ZerosLike() const;
  Symbol OnesLike() const;
  Symbol FullLike(double value) const;
  Symbol RandLike(uint64_t seed) const;
  Symbol RandnLike(uint64_t seed) const;

  // As the client's methods of these names, with any op and option.
  Symbol Reduce(Reduction reduction) const;
  Symbol Reduce(Reduction reduction, const Weighting& weighting) const;
  Symbol SegmentReduce(const Segments& segments, Reduction reduction) const;
  Symbol SegmentReduce(const Segments& segments, Reduction reduction,
                       const Weighting& weighting) const;
  Symbol ScatterReduce(const Symbol& src, const Scatter& scatter) const;

  // Short for Reduce over these dims of each leaf. An empty list means all dims.
  Symbol Sum(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kSum, dims, keepdim);
  }
  Symbol Mean(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kMean, dims, keepdim);
  }
  Symbol Var(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kVar, dims, keepdim);
  }
  Symbol Std(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kStd, dims, keepdim);
  }
  Symbol Skew(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kSkew, dims, keepdim);
  }
  Symbol Kurtosis(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kKurtosis, dims, keepdim);
  }
  Symbol Prod(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kProd, dims, keepdim);
  }
  Symbol Amin(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kAmin, dims, keepdim);
  }
  Symbol Amax(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kAmax, dims, keepdim);
  }
  Symbol Norm(DimList dims = {}, bool keepdim = false) const {
    return Over(Op::kNorm, dims, keepdim);
  }
  Symbol LogSumExp(DimList dims = {-1}, bool keepdim = false) const {
    return Over(Op::kLogSumExp, dims, keepdim);
  }
  Symbol Softmax(DimList dims = {-1}) const { return Over(Op::kSoftmax, dims, false); }
  Symbol LogSoftmax(DimList dims = {-1}) const { return Over(Op::kLogSoftmax, dims, false); }
  Symbol SumLastDim() const { return Sum({-1}); }

 private:
  friend class GraphBuilder;
  friend class SymbolOrScalar;
  friend struct internal::Draft;

  Symbol(std::shared_ptr<internal::Draft> draft, std::string name)
      : draft_(std::move(draft)), name_(std::move(name)) {}

  // At least one operand is a symbol.
  static Symbol Apply(Function function, const std::vector<SymbolOrScalar>& operands);
  Symbol Over(Op op, DimList dims, bool keepdim) const;

  std::shared_ptr<internal::Draft> draft_;
  std::string name_;
};

// `if_true` where the bool `condition` holds, otherwise `if_false`.
Symbol Where(const Symbol& condition, const SymbolOrScalar& if_true,
             const SymbolOrScalar& if_false);

// These three are those of tdreduce/reduction.h, with symbols for values.
struct Symbol::Weighting {
  std::optional<Symbol> mask;
  std::optional<Symbol> weights;
  std::optional<Symbol> reset;  // For Reduce. Segments have no running ops, and ignore it.
};

struct Symbol::Segments {
  Symbol index;
  std::optional<int64_t> num_segments;  // Required unless `index` is an input.
  Axes axis = LeafDims{{0}};
};

struct Symbol::Scatter {
  int64_t dim = 0;
  Symbol index;
  Shape index_shape;
  Op op = Op::kSum;
  bool exclude_self = false;
};

// Makes the symbols that others are computed from. They keep its graph alive. One thread at a time
// may use a builder and its symbols.
class GraphBuilder {
 public:
  // That of tdreduce/graph.h, with symbols for names.
  struct Backward {
    Symbol output;                    // Without a cotangent, a float tensor of one element.
    std::vector<Symbol> inputs;       // To differentiate by.
    std::optional<Symbol> cotangent;  // With the keys and shapes of `output`.
  };

  GraphBuilder();
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  // The elements are not copied. Each Evaluate sends them as they then are.
  Symbol Input(std::string name, Value value);

  Symbol Zeros(Shape shape, DType dtype = DType::kFloat32);
  Symbol Ones(Shape shape, DType dtype = DType::kFloat32);
  Symbol Full(Shape shape, double value, DType dtype = DType::kFloat32);
  Symbol Rand(Shape shape, uint64_t seed, DType dtype = DType::kFloat32);
  Symbol Randn(Shape shape, uint64_t seed, DType dtype = DType::kFloat32);
  Symbol MakeDict(const std::vector<std::pair<std::string, Symbol>>& entries);

  // Fails only if symbols of different builders were mixed.
  absl::StatusOr<Graph> Build(const std::vector<Symbol>& outputs) const;
  absl::StatusOr<Graph> Build(const std::vector<Symbol>& outputs, const Backward& backward) const;

 private:
  std::shared_ptr<internal::Draft> draft_;
};

}  // namespace sdk
}  // namespace tdreduce
