#pragma once

#include <array>

// The tables of describe and diff, which have a row for each tensor.
namespace tdreduce::cli {

struct Column {
  const char* title;
  bool is_number = false;
  const char* json_key = title;
};

inline constexpr std::array kDescribeColumns = {
    Column{"key"},         Column{"shape"},      Column{"dtype"},
    Column{"count", true}, Column{"mean", true}, Column{"std", true},
    Column{"min", true},   Column{"max", true},  Column{"nonfinite", true, "count_nonfinite"}};

inline constexpr std::array kDiffColumns = {Column{"key"},           Column{"status"},
                                            Column{"shape"},         Column{"dtype"},
                                            Column{"max_abs", true}, Column{"relative_norm", true},
                                            Column{"cosine", true}};

}  // namespace tdreduce::cli
