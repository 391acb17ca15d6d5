#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "engine/graph/autodiff/tape.h"
#include "tdreduce/tensor.h"

namespace tdreduce::graph {

// The shape to which NumPy would broadcast all of these.
absl::StatusOr<Shape> CommonShape(std::span<const Shape> shapes);

// The walk with which Spread broadcasts an array of shape `from` to the shape `to`.
Runs BroadcastWalk(const Shape& from, const Shape& to);

// Spread, with its gradient, for a walk that only repeats elements.
Variable Repeat(const Variable& x, const Runs& walk, Tape& tape);

}  // namespace tdreduce::graph
