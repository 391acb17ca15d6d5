#include "engine/graph/trace/broadcast.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/graph/dataflow/folds.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::graph {

absl::StatusOr<Shape> CommonShape(std::span<const Shape> shapes) {
  Shape common;
  for (const Shape& shape : shapes) {
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), 1);
    auto size = common.end() - std::ssize(shape);
    for (const int64_t own : shape) {
      if (own != 1 && *size != 1 && own != *size) {
        const auto format = [](std::string* out, const Shape& s) { *out += FormatShape(s); };
        return Invalid("the shapes ", absl::StrJoin(shapes, " and ", format), " do not broadcast");
      }
      if (own != 1) *size = own;
      ++size;
    }
  }
  TDREDUCE_RETURN_IF_ERROR(CheckedElements(common).status());
  return common;
}

Runs BroadcastWalk(const Shape& from, const Shape& to) {
  Runs walk(to.size());
  int64_t stride = 1;
  for (size_t back = 1; back <= to.size(); ++back) {
    const int64_t own = back <= from.size() ? from[from.size() - back] : 1;
    walk[to.size() - back] = {to[to.size() - back], own == 1 ? 0 : stride};
    stride *= own;
  }
  return Compact(walk);
}

Variable Repeat(const Variable& x, const Runs& walk, Tape& tape) {
  const Expr value = Spread(x.value, walk);
  if (!x.active() || value.id() == x.value.id()) return {value, x.slot};
  return tape.Record(value, [x, walk](Expr g, Tape& back) { back.Add(x, SumOfRepeats(g, walk)); });
}

}  // namespace tdreduce::graph
