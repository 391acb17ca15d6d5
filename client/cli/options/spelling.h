#pragma once

#include <string>
#include <vector>

namespace tdreduce::cli {

// Such as `; did you mean segment_reduce?`, for the one of `names` that is nearest to a mistyped
// word. Empty if none resembles it.
std::string Suggestion(const std::string& word, const std::vector<std::string>& names);

}  // namespace tdreduce::cli
