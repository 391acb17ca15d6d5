#include <algorithm>
#include <utility>

#include "engine/graph/trace/tracer.h"
#include "engine/plan/axes.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"

namespace tdreduce::graph {
namespace {

// For each dim of the result, the dim of the input that it is.
using Order = Shape;

absl::StatusOr<Order> OrderOf(const nodes::Transpose& node, size_t rank) {
  Order order(rank, -1);
  DimSet moved = 0;
  if (!node.source.empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(moved, ResolveDims(node.source, rank));
    TDREDUCE_RETURN_IF_ERROR(ResolveDims(node.destination, rank).status());
  }
  const auto resolved = [&](int64_t dim) { return dim < 0 ? dim + std::ssize(order) : dim; };
  for (size_t i = 0; i < node.source.size(); ++i) {
    order[resolved(node.destination[i])] = resolved(node.source[i]);
  }
  for (int64_t next = 0; int64_t & dim : order) {
    if (dim >= 0) continue;
    while (HasDim(moved, next)) ++next;
    dim = next++;
  }
  return order;
}

template <class List>
List Reordered(const List& list, const Order& order) {
  List reordered;
  for (const int64_t dim : order) reordered.push_back(list[dim]);
  return reordered;
}

Runs RowMajorWalk(const Shape& shape) {
  Runs walk(shape.size());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0; stride *= shape[dim]) walk[dim] = {shape[dim], stride};
  return walk;
}

// Gives each dict the batch dims that it has afterwards. Returns how many of the first dims stay in
// place in every leaf.
size_t MoveBatchDims(const nodes::Transpose& node, Value& value) {
  size_t staying = 0;
  auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) {
    const Order order = OrderOf(node, std::get<Tensor>(value).shape.size()).value_or(Order());
    while (staying < order.size() && std::cmp_equal(order[staying], staying)) ++staying;
    return staying;
  }
  staying = kMaxRank;
  for (Entry& entry : dict->entries) staying = std::min(staying, MoveBatchDims(node, entry.value));
  const auto counts_back = [](int64_t dim) { return dim < 0; };
  const absl::StatusOr<Order> order = OrderOf(node, dict->batch_size.size());
  if (order.ok() && std::ranges::none_of(node.source, counts_back) &&
      std::ranges::none_of(node.destination, counts_back)) {
    dict->batch_size = Reordered(dict->batch_size, *order);
    if (!dict->dim_names.empty()) dict->dim_names = Reordered(dict->dim_names, *order);
  } else if (staying < dict->batch_size.size()) {
    dict->batch_size.resize(staying);
    if (!dict->dim_names.empty()) dict->dim_names.resize(staying);
  }
  return staying;
}

}  // namespace

absl::StatusOr<Symbol> Trace(const nodes::Transpose& node, Tracer& tracer) {
  if (node.source.size() != node.destination.size()) {
    return Invalid("source has ", node.source.size(), " dims, but destination has ",
                   node.destination.size());
  }
  TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, tracer.Use(node.input, "the input"));
  Symbol moved = *input;
  MoveBatchDims(node, moved.value);
  return ChangeLeaves(moved, [&](Tensor& tensor, Variable& x) -> absl::Status {
    TDREDUCE_ASSIGN_OR_RETURN(const Order order, OrderOf(node, tensor.shape.size()));
    const Expr value = Spread(x.value, Reordered(RowMajorWalk(tensor.shape), order));
    tensor.shape = Reordered(tensor.shape, order);
    if (!x.active() || value.id() == x.value.id()) {
      x.value = value;
      return tracer.meter().Charge();
    }
    Order inverse(order.size());
    for (int64_t place = 0; const int64_t dim : order) inverse[dim] = place++;
    const Runs walk_back = Reordered(RowMajorWalk(tensor.shape), inverse);
    x = tracer.tape().Record(
        value, [x, walk_back](Expr g, Tape& back) { back.Add(x, Spread(g, walk_back)); });
    return tracer.meter().Charge();
  });
}

}  // namespace tdreduce::graph
