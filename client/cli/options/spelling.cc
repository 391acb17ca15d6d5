#include "client/cli/options/spelling.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace tdreduce::cli {
namespace {

// The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string Suggestion(const std::string& word, const std::vector<std::string>& names) {
  const std::string typed = absl::AsciiStrToLower(word);
  std::string suggestion;
  size_t least = SIZE_MAX;
  for (const std::string& name : names) {
    const size_t distance = EditDistance(typed, name);
    // "variance" is far from "var" by edits, and "desc" from "describe".
    const bool resembles = distance <= (typed.size() + 2) / 3 || typed.starts_with(name) ||
                           (typed.size() > 2 && name.starts_with(typed));
    if (!resembles || distance >= least) continue;
    least = distance;
    suggestion = absl::StrCat("; did you mean ", name, "?");
  }
  return suggestion;
}

}  // namespace tdreduce::cli
