#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "tdreduce/graph.h"
#include "tdreduce/reduction.h"

// What a call asks for. The SDK builds these too, so nothing here may depend on the planner.
namespace tdreduce::core {

// These two mirror the requests of proto/tdreduce/v1/service.proto.
struct ReduceRequest {
  Value input;
  Weighting weighting;
  std::optional<Segments> segments;
  std::vector<Reduction> reductions;
  bool return_partial = false;
};

struct ScatterRequest {
  Value input;
  Scatter scatter;
  Value src;
};

using Request = std::variant<ReduceRequest, ScatterRequest, Graph>;

// Calls `visit(tensor)` for the tensors of a Request or const Request, in the order of the numbers
// by which a Source knows them.
template <class RequestT, class Visitor>
void ForEachTensor(RequestT& request, Visitor&& visit) {
  if (auto* reduce = std::get_if<ReduceRequest>(&request)) {
    ForEachLeaf(reduce->input, visit);
    if (reduce->weighting.mask) ForEachLeaf(*reduce->weighting.mask, visit);
    if (reduce->weighting.weights) ForEachLeaf(*reduce->weighting.weights, visit);
    if (reduce->weighting.reset) ForEachLeaf(*reduce->weighting.reset, visit);
    if (reduce->segments) visit(reduce->segments->index);
  } else if (auto* scatter = std::get_if<ScatterRequest>(&request)) {
    ForEachLeaf(scatter->input, visit);
    visit(scatter->scatter.index);
    ForEachLeaf(scatter->src, visit);
  } else {
    for (auto& input : std::get<Graph>(request).inputs) ForEachLeaf(input.value, visit);
  }
}

}  // namespace tdreduce::core
