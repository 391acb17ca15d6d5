#pragma once

#include <string>
#include <vector>

#include "engine/formats/dataset/shards.h"

// The server knows rows only by position, so rows with labels are put in one order first.
namespace tdreduce::cli {

// A value, with the labels that its files gave its rows.
struct Labelled {
  formats::LazyValue value;
  formats::RowLabels labels;
  int dim = 0;  // Of the rows. It is 1 in stacked files.
};

// As JoinShards. The rows of stacked files are first put in one order.
absl::StatusOr<Labelled> JoinLabelled(std::vector<Shard> shards, Joining joining,
                                      std::string& summary);

// Puts the rows of `operand` in the order of the tensors of `model` that it applies to. Refuses
// other labels, and labels that could be positions as well as the file's order could.
absl::Status AlignOperand(const Labelled& model, Labelled& operand);

}  // namespace tdreduce::cli
