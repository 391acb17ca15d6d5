// The nodes that keep their elements, and change only the dtype, the shape or the keys.

#include <algorithm>
#include <bit>

#include "engine/graph/trace/tracer.h"
#include "engine/plan/axes.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::graph {
namespace {

absl::StatusOr<Shape> Reshaped(const Tensor& tensor, const Shape& wanted) {
  Shape shape = wanted;
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t elements, CheckedElements(shape));
  if (open == shape.end() ? elements != tensor.elements()
                          : elements == 0 || tensor.elements() % elements != 0) {
    return Invalid("the shape ", FormatShape(tensor.shape), " cannot become ", FormatShape(wanted));
  }
  if (open != shape.end()) *open = tensor.elements() / elements;
  return shape;
}

// A new dim among a dict's batch dims, or right after them, is a batch dim, as in tensordict.
absl::Status InsertBatchDim(Value& value, int64_t dim) {
  auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return absl::OkStatus();
  if (!dict->batch_size.empty() && dim <= std::ssize(dict->batch_size)) {
    dict->batch_size.insert(dict->batch_size.begin() + dim, 1);
    if (!dict->dim_names.empty()) dict->dim_names.emplace(dict->dim_names.begin() + dim);
    TDREDUCE_RETURN_IF_ERROR(CheckedElements(dict->batch_size).status());
  }
  for (Entry& entry : dict->entries) TDREDUCE_RETURN_IF_ERROR(InsertBatchDim(entry.value, dim));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Symbol> Trace(const nodes::Cast& node, Tracer& tracer) {
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, tracer.Use(node.input, "the input"));
  return ChangeLeaves(*input, [&](Tensor& tensor, Variable& variable) {
    if (!IsFloat(node.dtype)) {
      variable = {Convert(As(variable.value, tensor.dtype), node.dtype)};
    } else if (node.dtype == DType::kFloat64) {
      variable.value = ToReal(variable.value);
    } else {
      variable.value = Convert(variable.value, node.dtype);
    }
    tensor.dtype = node.dtype;
    return absl::OkStatus();
  });
}

absl::StatusOr<Symbol> Trace(const nodes::Reshape& node, Tracer& tracer) {
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, tracer.Use(node.input, "the input"));
  return ChangeLeaves(*input, [&](Tensor& tensor, Variable&) -> absl::Status {
    TDREDUCE_ASSIGN_OR_RETURN(tensor.shape, Reshaped(tensor, node.shape));
    return absl::OkStatus();
  });
}

absl::StatusOr<Symbol> Trace(const nodes::Unsqueeze& node, Tracer& tracer) {
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, tracer.Use(node.input, "the input"));
  Symbol widened = *input;
  if (node.dim >= 0) TDREDUCE_RETURN_IF_ERROR(InsertBatchDim(widened.value, node.dim));
  return ChangeLeaves(widened, [&](Tensor& tensor, Variable&) -> absl::Status {
    TDREDUCE_ASSIGN_OR_RETURN(const DimSet dim,
                              ResolveDims({&node.dim, 1}, tensor.shape.size() + 1));
    tensor.shape.insert(tensor.shape.begin() + std::countr_zero(dim), 1);
    return CheckedElements(tensor.shape).status();
  });
}

absl::StatusOr<Symbol> Trace(const nodes::GetItem& node, Tracer& tracer) {
  return tracer.UsePart(node.input, node.keys);
}

absl::StatusOr<Symbol> Trace(const nodes::MakeDict& node, Tracer& tracer) {
  if (node.keys.size() != node.values.size()) {
    return Invalid("there are ", node.keys.size(), " keys but ", node.values.size(), " values");
  }
  Symbol result{TensorDict{}};
  for (size_t i = 0; i < node.keys.size(); ++i) {
    TDREDUCE_ASSIGN_OR_RETURN(const Symbol* value, tracer.Use(node.values[i], "the value"));
    std::get<TensorDict>(result.value).entries.push_back({node.keys[i], value->value});
    result.leaves.insert(result.leaves.end(), value->leaves.begin(), value->leaves.end());
  }
  TDREDUCE_RETURN_IF_ERROR(ValidateValue(result.value));
  return result;
}

}  // namespace tdreduce::graph
