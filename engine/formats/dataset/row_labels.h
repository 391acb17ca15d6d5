#pragma once

#include <string>
#include <vector>

#include "engine/formats/dataset/shards.h"

// The engine knows rows only by position, so rows with labels are put in one order first.
namespace tdreduce::formats {

// As JoinShards. The rows of stacked files are first put in one order.
absl::StatusOr<Dataset> JoinLabelled(std::vector<Shard>& shards, const DatasetOptions& options,
                                     Budget& budget);

// Puts the rows of `operand` in the order of the tensors of `model` that it applies to. Fails if
// their labels differ. It also fails if only the operand has labels and they are 0 to N-1 out of
// order, since the labels and the file's order would then match the rows differently.
absl::Status AlignOperand(const Dataset& model, Dataset& operand, Budget& budget);

}  // namespace tdreduce::formats
