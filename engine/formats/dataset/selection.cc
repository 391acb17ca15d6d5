#include "engine/formats/dataset/selection.h"

#include <algorithm>
#include <utility>

#include "engine/formats/contents.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce::formats {
namespace {

size_t AfterCharacter(std::string_view text, size_t at) {
  for (++at; at < text.size() && (text[at] & 0xC0) == 0x80;) ++at;
  return at;
}

// Whether it matches all of the name, or the part before a dot. fnmatch would need the process to
// have a UTF-8 locale.
bool MatchesName(std::string_view pattern, std::string_view name) {
  size_t in_pattern = 0;
  size_t in_name = 0;
  size_t after_star = pattern.npos;
  size_t star_end = 0;  // Of what the last * has taken.
  while (true) {
    const bool has_name = in_name < name.size();
    const bool has_pattern = in_pattern < pattern.size();
    if (!has_pattern && (!has_name || name[in_name] == '.')) return true;
    if (has_pattern && pattern[in_pattern] == '*') {
      after_star = ++in_pattern;
      star_end = in_name;
    } else if (has_pattern && has_name && pattern[in_pattern] == '?') {
      ++in_pattern;
      in_name = AfterCharacter(name, in_name);
    } else if (has_pattern && has_name && pattern[in_pattern] == name[in_name]) {
      ++in_pattern;
      ++in_name;
    } else if (after_star != pattern.npos && star_end < name.size()) {
      in_pattern = after_star;
      in_name = star_end = AfterCharacter(name, star_end);
    } else {
      return false;
    }
  }
}

// Whether the first `size` bytes of the dotted name are whole keys.
bool EndsWithKey(const KeyPath& path, size_t size) {
  size_t end = 0;
  return std::ranges::any_of(path, [&](const std::string& key) {
    end += key.size() + 1;
    return end == size + 1;
  });
}

}  // namespace

Selection::Patterns::Patterns(const std::vector<std::string>& texts) {
  for (const std::string& text : texts) {
    const bool is_new = uses_.try_emplace(text).second;
    if (is_new && text.find_first_of("*?") != text.npos) wildcards_.emplace_back(text);
  }
}

bool Selection::Patterns::MatchAny(const KeyPath& path, const std::string& name) {
  bool matched = false;
  const auto note = [&](std::string_view text, Use& use) {
    const bool is_key = name.starts_with(text) && EndsWithKey(path, text.size());
    if (!is_key && use.is_key_only) return;
    (is_key ? use.as_key : use.as_pattern) = true;
    matched = true;
  };
  for (size_t size = 0; size <= name.size(); ++size) {
    if (size < name.size() && name[size] != '.') continue;
    const auto use = uses_.find(std::string_view(name).substr(0, size));
    if (use != uses_.end()) note(use->first, use->second);
  }
  for (const std::string_view text : wildcards_) {
    if (MatchesName(text, name)) note(text, uses_[text]);
  }
  return matched;
}

bool Selection::Patterns::PreferExactKeys() {
  bool changed = false;
  for (auto& [text, use] : uses_) {
    if (use.as_key && use.as_pattern) changed |= !std::exchange(use.is_key_only, true);
  }
  return changed;
}

std::vector<std::string> Selection::Patterns::Unmatched() const {
  std::vector<std::string> texts;
  for (const auto& [text, use] : uses_) {
    if (!use.as_key && !use.as_pattern) texts.emplace_back(text);
  }
  return texts;
}

bool Selection::Wants(const KeyPath& path) {
  const std::string name = DottedName(path);
  if (options_.key) return name == *options_.key;
  const bool selected = options_.select.empty() || select_.MatchAny(path, name);
  const bool is_operand = std::ranges::count(options_.operand_keys, name) > 0 &&
                          std::ranges::count(options_.select, name) == 0;
  return !exclude_.MatchAny(path, name) && selected && !is_operand;
}

bool Selection::PreferExactKeys() {
  const bool changed = select_.PreferExactKeys();
  return exclude_.PreferExactKeys() || changed;
}

std::vector<std::string> Selection::Unmatched() const {
  std::vector<std::string> texts = select_.Unmatched();
  for (std::string& text : exclude_.Unmatched()) texts.push_back(std::move(text));
  return texts;
}

absl::Status Selection::CheckAllUsed() const {
  const std::vector<std::string> texts = Unmatched();
  if (texts.empty()) return absl::OkStatus();
  const OptionNames& names = options_.names;
  return absl::NotFoundError(
      absl::StrCat("no key matches ", select_.Unmatched().empty() ? names.exclude : names.select,
                   " ", Quote(texts.front())));
}

}  // namespace tdreduce::formats
