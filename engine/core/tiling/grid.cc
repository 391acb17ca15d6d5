#include "engine/core/tiling/grid.h"

#include <algorithm>

#include "engine/support/arithmetic.h"

namespace tdreduce::core {

InferredShape InferredShape::Preferring(const Shape& shape, int64_t elements) {
  InferredShape inferred(elements);
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 1;) inferred.Split(stride *= shape[dim], false);
  return inferred;
}

int64_t InferredShape::whole_elements() const {
  int64_t elements = 1;
  for (size_t dim = 0; dim < dims_.size(); ++dim) elements *= dims_[dim].whole ? SizeOf(dim) : 1;
  return elements;
}

void InferredShape::Split(int64_t stride, bool required) {
  if (stride <= 1 || stride >= elements_ || elements_ % stride != 0) return;
  const auto conflicts = [&](const Dim& dim) {
    return std::max(dim.stride, stride) % std::min(dim.stride, stride) != 0;
  };
  const auto prevails = [&](const Dim& dim) {
    return conflicts(dim) && (dim.required || !required);
  };
  if (std::ranges::any_of(dims_, prevails)) return;
  dims_.erase(std::remove_if(dims_.begin(), dims_.end(), conflicts), dims_.end());
  Dim* const inner = std::ranges::upper_bound(dims_, stride, {}, &Dim::stride) - 1;
  if (inner->stride == stride) {
    inner->required |= required;
  } else {
    dims_.insert(inner + 1, Dim{stride, required, inner->whole, inner->backward});
  }
}

void InferredShape::Require(Run run) {
  Split(run.stride, true);
  Split(run.stride * run.size, true);
}

void InferredShape::Mark(Run run, bool Dim::*flag) {
  Require(run);
  for (size_t dim = 0; dim < dims_.size(); ++dim) {
    dims_[dim].*flag |= dims_[dim].stride >= run.stride && EndOf(dim) <= run.stride * run.size;
  }
}

void InferredShape::Adopt(const InferredShape& other, Run theirs, int64_t stride) {
  Require({theirs.size, stride});
  for (size_t i = 0; i < other.dims_.size(); ++i) {
    const Dim& dim = other.dims_[i];
    const int64_t begin = std::max(dim.stride, theirs.stride);
    const int64_t end = std::min(other.EndOf(i), theirs.stride * theirs.size);
    if (begin >= end || begin % theirs.stride != 0 || theirs.size % (begin / theirs.stride) != 0) {
      continue;
    }
    const int64_t own = begin / theirs.stride * stride;
    Split(own, dim.required);
    if (dim.whole) KeepWhole({end / begin, own});
    if (dim.backward) RunBackward({end / begin, own});
  }
}

Grid::Grid(const InferredShape& shape, int64_t max_elements, int64_t max_whole) {
  for (size_t i = 0; i < shape.dims_.size(); ++i) {
    const int64_t size = shape.SizeOf(i);
    const bool whole = shape.dims_[i].whole && size <= max_whole / tile_elements_;
    dims_.push_back({{size, shape.dims_[i].stride}, whole ? size : 1, shape.dims_[i].backward});
    tile_elements_ *= dims_.back().tile;
  }
  for (Dim& dim : dims_) {
    if (dim.tile == 1) {
      dim.tile = std::max<int64_t>(std::min(max_elements / tile_elements_, dim.run.size), 1);
      tile_elements_ *= dim.tile;
    }
    tiles_ *= CeilDiv(dim.run.size, dim.tile);
  }
}

Window Grid::Tile(int64_t number) const {
  int64_t offset = 0;
  Runs runs;
  for (const auto& [run, tile, backward] : dims_) {
    const int64_t tiles = CeilDiv(run.size, tile);
    const int64_t start = number % tiles * tile;
    number /= tiles;
    const int64_t count = std::min(tile, run.size - start);
    offset += (backward ? run.size - start - count : start) * run.stride;
    runs.insert(runs.begin(), {count, run.stride});
  }
  return {offset, runs};
}

}  // namespace tdreduce::core
