#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tdreduce/dtype.h"
#include "tdreduce/reduction.h"
#include "tdreduce/tensor.h"

// These types mirror the messages in proto/tdreduce/v1/graph.proto, which give the meaning of every
// value and field. Enums have the wire's numbers.
namespace tdreduce {

enum class Function : uint8_t {
  kNeg = 1,
  kAbs,
  kSquare,
  kRelu,
  kSqrt,
  kExp,
  kLog,
  kSin,
  kCos,
  kTanh,
  kSigmoid,
  kIsNan,
  kIsFinite,
  kLogicalNot,
  kDetach,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kPow,
  kMinimum,
  kMaximum,
  kEq,
  kNe,
  kLt,
  kLe,
  kGt,
  kGe,
  kLogicalAnd,
  kLogicalOr,
  kNansTo,
  kClamp,
  kWhere,
  kValueMask,
  kRound,
  kFloor,
  kCeil,
  kSign,
  kLog1p,
  kExpm1,
};

// The function's name in lower case, such as "nans_to".
const char* FunctionName(Function function);

enum class Fill : uint8_t { kZeros = 1, kOnes, kFull, kRand, kRandn };

// The kinds of Node. Their strings name inputs or earlier nodes, except that `keys` are dict keys.
namespace nodes {

// Nothing, a name or a scalar.
using Operand = std::variant<std::monostate, std::string, double, int64_t, bool>;

struct Elementwise {
  Function function = Function::kNeg;
  std::vector<Operand> operands;
};

struct Constructor {
  Fill fill = Fill::kZeros;
  Shape shape;
  std::string like;
  std::optional<DType> dtype;
  double value = 0;
  uint64_t seed = 0;
};

struct Cast {
  std::string input;
  DType dtype = DType::kFloat32;
};

struct Reshape {
  std::string input;
  Shape shape;
};

struct Unsqueeze {
  std::string input;
  int64_t dim = 0;
};

struct Transpose {
  std::string input;
  std::vector<int64_t> source;
  std::vector<int64_t> destination;
};

struct GetItem {
  std::string input;
  KeyPath keys;
};

struct MakeDict {
  std::vector<std::string> keys;
  std::vector<std::string> values;
};

struct Gather {
  std::string input;
  int64_t dim = 0;
  std::string index;
};

struct Reduce {
  std::string input;
  Reduction reduction;
  std::string mask;
  std::string weights;
  std::string reset;
};

struct SegmentReduce {
  std::string input;
  Reduction reduction;
  std::string mask;
  std::string weights;
  std::string index;
  std::optional<int64_t> num_segments;
  Axes axis = LeafDims{{0}};
};

struct ScatterReduce {
  std::string input;
  Op op = Op::kSum;
  int64_t dim = 0;
  std::string index;
  Shape index_shape;
  std::string src;
  bool exclude_self = false;
};

}  // namespace nodes

struct Node {
  std::string name;
  std::variant<nodes::Elementwise, nodes::Constructor, nodes::Cast, nodes::Reshape,
               nodes::Unsqueeze, nodes::GetItem, nodes::MakeDict, nodes::Gather, nodes::Reduce,
               nodes::SegmentReduce, nodes::ScatterReduce, nodes::Transpose>
      kind;
};

struct NamedInput {
  std::string name;
  Value value;
};

struct Backward {
  std::string output;
  std::vector<std::string> inputs;
  std::string cotangent;
};

// An EvaluateRequest without its options.
struct Graph {
  std::vector<NamedInput> inputs;
  std::vector<Node> nodes;
  std::vector<std::string> outputs;
  std::optional<Backward> backward;
};

}  // namespace tdreduce
