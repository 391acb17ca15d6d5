#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "tdreduce/reduction.h"

// The tables of describe and diff, which have a row for each tensor.
namespace tdreduce::cli {

// A table's columns of numbers must be adjacent, since PrintTable aligns one run of columns to the
// right.
struct Column {
  std::string title;
  bool is_number = false;
  std::string json_key = title;
};

// Such as "99.9%".
std::string QuantileTitle(double q);

// The key, shape and dtype, and then the columns that the reductions of describe fill.
std::vector<Column> DescribeColumns(std::span<const Reduction> reductions);

inline const std::array kDiffColumns = {Column{"key"},           Column{"status"},
                                        Column{"shape"},         Column{"dtype"},
                                        Column{"max_abs", true}, Column{"relative_norm", true},
                                        Column{"cosine", true}};

}  // namespace tdreduce::cli
