#pragma once

namespace tdreduce::formats {

// How a caller spells the options that errors advise. The defaults are Python's.
struct OptionNames {
  const char* select = "select";
  const char* exclude = "exclude";
  const char* stack = "join=\"stack\"";
  const char* concat = "join=\"concat\"";
  const char* batch_dims = "batch_dims";
  const char* orient_columns = "orient=\"columns\"";
  const char* orient_index = "orient=\"index\"";
  const char* orient_keys = "orient=\"keys\"";
  const char* operand = "the mask, weights or index";
};

}  // namespace tdreduce::formats
