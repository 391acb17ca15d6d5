#include "engine/formats/dataset/selection.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "engine/formats/contents.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::cli {
namespace {

bool Matches(const std::string& pattern, const std::string& name) {
  const std::string glob = absl::StrReplaceAll(pattern, {{"\\", "\\\\"}, {"[", "\\["}});
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((glob + ".*").c_str(), name.c_str(), 0) == 0;
}

bool MatchesAny(const std::vector<std::string>& patterns, const std::string& name,
                std::vector<bool>& used) {
  bool matched = false;
  for (size_t i = 0; i < patterns.size(); ++i) {
    if (Matches(patterns[i], name)) matched = used[i] = true;
  }
  return matched;
}

absl::Status CheckUsed(const char* option, const std::vector<std::string>& patterns,
                       const std::vector<bool>& used) {
  const auto unused = std::ranges::find(used, false);
  if (unused == used.end()) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("no key matches ", option, " ", Quote(patterns[unused - used.begin()])));
}

}  // namespace

bool Selection::Wants(const KeyPath& path) {
  const std::string name = formats::DottedName(path);
  const bool selected =
      arguments_.select.empty() || MatchesAny(arguments_.select, name, select_used_);
  return !MatchesAny(arguments_.exclude, name, exclude_used_) && selected && !IsOperand(name);
}

absl::Status Selection::CheckAllUsed() const {
  TDREDUCE_RETURN_IF_ERROR(CheckUsed("--select", arguments_.select, select_used_));
  return CheckUsed("--exclude", arguments_.exclude, exclude_used_);
}

bool Selection::IsOperand(const std::string& name) const {
  const auto has_name = [&](const OperandArguments& at) { return !at.file && at.key == name; };
  return (has_name(arguments_.mask) || has_name(arguments_.weights) || has_name(arguments_.index) ||
          has_name(arguments_.src)) &&
         std::ranges::count(arguments_.select, name) == 0;
}

}  // namespace tdreduce::cli
