#pragma once

#include <vector>

#include "client/cli/input/input.h"
#include "client/cli/options/arguments.h"

// A result has its input's dtype, but float16 ends at 65504 and bfloat16 has under three digits.
// Text has no such limits, so results that become text are float32 instead, unless --dtype asks.
namespace tdreduce::cli {

// Whether the results are printed or saved as JSON.
bool GivesText(const Arguments& arguments);

// Has results of half precision come as float32. `reductions` is empty for a scatter.
void WidenResults(Input& input, std::vector<Reduction>& reductions);
void WidenResults(Partial& partial);

}  // namespace tdreduce::cli
